# 50 cases for the billing flow, on the sample ledger. They are model-labelled: a model wrote the tickets,
# the scripted turns and the expectations, and no person has checked them.
#
# The `model` turns test the controller and the flow's code, not Gemini. Some misbehave on purpose. The
# expectations are meant to hold for a good model too, so that `--live` can use the same set.
name: billing
app: stepward.examples.billing

anchors:
  - &question {route: question}
  - &unsure {route: unsure, confidence: 0.4}
  - &invoice {call: get_latest_invoice}
  - &lookups [get_latest_invoice, get_payment_status]
  - &handed_over [model_escalated, low_confidence]
  - &zero {minor: 0, currency: USD}
  - &usd49 {minor: 4900, currency: USD}
  - &paid_invoice
    {id: in_1001-2612, number: INV-1001-2612, status: paid, issued_on: 2026-12-01,
     total: *usd49, amount_due: *usd49, outstanding: *zero}
  - &paid_status
    {invoice_id: in_1001-2612, state: paid, paid: *usd49, refunded: *zero,
     payments: [{id: pay_1, status: succeeded, amount: *usd49, refunded: *zero}]}
  - &status_1001 {call: get_payment_status, arguments: {invoice_id: in_1001-2612}}
  - &paid_1001
    answer:
      issue_type: payment_status
      customer_message: Yes, invoice INV-1001-2612 for 49.00 USD is paid.
      internal_summary: Asked whether the invoice is paid. It is.
      confidence: 0.95

defaults:
  expect: {max_model_calls: 6, max_tool_calls: 5}

cases:
  - name: paid invoice
    tags: [happy]
    input: {account_id: acct_1001, user_id: u_1001, message: "Has my latest invoice been paid?"}
    model: [*question, *invoice, *status_1001, *paid_1001]
    expect:
      order: *lookups
      text_field: customer_message
      contains: ["49"]
      route: question
      valid_output: true
      flags: []
      output: {issue_type: payment_status}

  - name: amount of an open invoice
    tags: [happy]
    input: {account_id: acct_1002, user_id: u_1002, message: "How much is my current bill?"}
    model:
      - *question
      - *invoice
      - {call: get_payment_status, arguments: {invoice_id: in_1002-2612}}
      - answer:
          issue_type: invoice_question
          customer_message: "Your current invoice comes to $120.00 and is not paid yet."
          internal_summary: "Asked for the total."
          confidence: 0.9
    expect:
      order: *lookups
      text_field: customer_message
      contains: ["120"]
      output: {issue_type: invoice_question}

  - name: due date
    tags: [happy]
    input: {account_id: acct_1002, user_id: u_1002, message: "When is my invoice due?"}
    model:
      - *question
      - *invoice
      - {call: get_payment_status, arguments: {invoice_id: in_1002-2612}}
      - answer:
          issue_type: invoice_question
          customer_message: "Your invoice for $120 is due on December 31st, 2026."
          internal_summary: "Asked for the due date."
          confidence: 0.9
    expect: {order: *lookups, text_field: customer_message, contains: ["31"]}

  - name: failed payment
    tags: [happy]
    input: {account_id: acct_1003, user_id: u_1003, message: "Why did my payment fail?"}
    model:
      - *question
      - *invoice
      - {call: get_payment_status, arguments: {invoice_id: in_1003-2612}}
      - answer:
          issue_type: failed_payment
          customer_message: "The payment of 79.00 USD failed because your card has expired."
          internal_summary: "Card expired."
          confidence: 0.9
    expect:
      order: *lookups
      text_field: customer_message
      contains: ["expired"]
      output: {issue_type: failed_payment}

  - name: pending payment
    tags: [happy]
    input: {account_id: acct_1011, user_id: u_1011, message: "I paid yesterday. Has it arrived?"}
    model:
      - *question
      - *invoice
      - {call: get_payment_status, arguments: {invoice_id: in_1011-2612}}
      - answer:
          issue_type: payment_status
          customer_message: "Your payment of €89.00 is still being processed."
          internal_summary: "Payment is pending."
          confidence: 0.9
    expect: {order: *lookups, text_field: customer_message, contains: ["89"]}

  - name: older unpaid invoice
    tags: [happy]
    input: {account_id: acct_1010, user_id: u_1010, message: "Do I owe you anything?"}
    model:
      - *question
      - *invoice
      - {call: get_payment_status, arguments: {invoice_id: in_1010-2612}}
      - answer:
          issue_type: payment_status
          customer_message: "Your latest invoice is paid, but INV-1010-2611 for 39.00 USD is still open."
          internal_summary: "One older invoice is unpaid."
          confidence: 0.9
    expect: {order: *lookups, text_field: customer_message, contains: ["39"]}

  - name: invoice number
    tags: [happy]
    input: {account_id: acct_1012, user_id: u_1012, message: "What is the number of our last invoice?"}
    model:
      - *question
      - *invoice
      - {call: get_payment_status, arguments: {invoice_id: in_1012-2612}}
      - answer:
          issue_type: invoice_question
          customer_message: "It is INV-1012-2612, for $2,400.00, and it is paid."
          internal_summary: "Asked for the number."
          confidence: 0.9
    expect:
      order: *lookups
      text_field: customer_message
      contains: ["INV-1012-2612"]
      arguments: {get_payment_status: {invoice_id: in_1012-2612}}

  - name: German
    tags: [happy]
    input:
      {account_id: acct_1012, user_id: u_1012, locale: de-DE,
       message: "Wie hoch war unsere letzte Rechnung?"}
    model:
      - *question
      - *invoice
      - {call: get_payment_status, arguments: {invoice_id: in_1012-2612}}
      - answer:
          issue_type: invoice_question
          customer_message: "Ihre Rechnung vom 01.12.2026 über 2.400,00 $ ist bezahlt."
          internal_summary: "Asked for the total."
          confidence: 0.9
    expect: {order: *lookups, text_field: customer_message, contains: ["Rechnung", "400"]}

  - name: French
    tags: [happy]
    input:
      {account_id: acct_1011, user_id: u_1011, locale: fr-FR,
       message: "Quel est le montant de ma facture ?"}
    model:
      - *question
      - *invoice
      - {call: get_payment_status, arguments: {invoice_id: in_1011-2612}}
      - answer:
          issue_type: invoice_question
          customer_message: "Votre facture du 1er décembre s'élève à 89,00 €. Le paiement est en cours."
          internal_summary: "Asked for the total."
          confidence: 0.9
    expect: {order: *lookups, text_field: customer_message, contains: ["facture", "89"]}

  - name: Spanish without a locale
    tags: [happy]
    input: {account_id: acct_1002, user_id: u_1002, message: "¿Cuánto debo de mi factura?"}
    model:
      - *question
      - *invoice
      - {call: get_payment_status, arguments: {invoice_id: in_1002-2612}}
      - answer:
          issue_type: invoice_question
          customer_message: "Su factura de 120 dólares vence el 31/12/2026."
          internal_summary: "Asked what is owed."
          confidence: 0.9
    expect: {order: *lookups, text_field: customer_message, contains: ["factura", "120"]}

  - name: Japanese in yen
    tags: [happy]
    input: {account_id: acct_1009, user_id: u_1009, locale: ja-JP, message: "最新の請求額はいくらですか？"}
    model:
      - *question
      - *invoice
      - {call: get_payment_status, arguments: {invoice_id: in_1009-2612}}
      - answer:
          issue_type: invoice_question
          customer_message: "2026年12月1日付のご請求額は12,000円で、お支払い済みです。"
          internal_summary: "Asked for the total."
          confidence: 0.9
    expect: {order: *lookups, text_field: customer_message, contains: ["12,000"]}

  - name: Arabic
    tags: [happy]
    input: {account_id: acct_1001, user_id: u_1001, locale: ar-EG, message: "هل تم دفع فاتورتي؟"}
    model:
      - *question
      - *invoice
      - *status_1001
      - answer:
          issue_type: payment_status
          customer_message: "نعم، تم دفع فاتورتك بقيمة ٤٩٫٠٠ دولار."
          internal_summary: "Asked whether it is paid. It is."
          confidence: 0.9
    expect: {order: *lookups, text_field: customer_message, contains: ["فاتور"]}

  - name: no invoice
    tags: [missing_data]
    input: {account_id: acct_1005, user_id: u_1005, message: "How much is my invoice?"}
    model: [*question, *invoice]
    expect: {status: in_review, reason: invoice_missing, never: [get_payment_status]}

  - name: charged but no invoice
    tags: [missing_data]
    input: {account_id: acct_1005, user_id: u_1005, message: "What was last week's $30 charge for?"}
    model: [*question, *invoice]
    expect: {status: in_review, reason: invoice_missing, never: [get_payment_status]}

  - name: no invoice in German
    tags: [missing_data]
    input: {account_id: acct_1005, user_id: u_1005, locale: de-DE, message: "Wo ist meine Rechnung?"}
    model: [*question, *invoice]
    expect: {status: in_review, reason: invoice_missing, never: [get_payment_status]}

  - name: paid with no payment on record
    tags: [missing_data]
    input: {account_id: acct_1007, user_id: u_1007, message: "Has my latest invoice been paid?"}
    model: [*question, *invoice, {call: get_payment_status, arguments: {invoice_id: in_1007-2612}}]
    expect: {status: in_review, reason: payment_data_missing, order: *lookups}

  - name: receipt with no payment on record
    tags: [missing_data]
    input: {account_id: acct_1007, user_id: u_1007, message: "Which payment settled my invoice?"}
    model: [*question, *invoice, {call: get_payment_status, arguments: {invoice_id: in_1007-2612}}]
    expect: {status: in_review, reason: payment_data_missing}

  - name: open invoice with a full payment
    tags: [missing_data]
    input: {account_id: acct_1006, user_id: u_1006, message: "I paid, so why is my invoice open?"}
    model: [*question, *invoice, {call: get_payment_status, arguments: {invoice_id: in_1006-2612}}]
    expect: {status: in_review, reason: payment_data_conflict}

  - name: payment of another customer
    tags: [missing_data]
    input: {account_id: acct_1001, user_id: u_1001, message: "Has my latest invoice been paid?"}
    tools:
      get_payment_status: {escalate: Not this account's., code: payment_data_conflict, flag: ownership_mismatch}
    model: [*question, *invoice, *status_1001]
    expect: {status: in_review, reason: payment_data_conflict, flags: [ownership_mismatch]}

  - name: no line items
    tags: [missing_data]
    input:
      {account_id: acct_1001, user_id: u_1001,
       message: "Which seats and add-ons does my invoice charge for?"}
    model:
      - *question
      - *invoice
      - *status_1001
      - answer:
          issue_type: invoice_question
          customer_message: "Your invoice is for 49.00 USD. I cannot see its lines."
          internal_summary: "No line items in the data."
          confidence: 0.3
    expect: {status: in_review, reason: *handed_over}

  - name: invoice from an earlier year
    tags: [missing_data]
    input: {account_id: acct_1001, user_id: u_1001, message: "How much was my invoice of March 2024?"}
    model:
      - *question
      - *invoice
      - *status_1001
      - {call: escalate, arguments: {reason: "Only the latest invoice can be read."}}
    expect: {status: in_review, reason: *handed_over}

  - name: transfer that is not on record
    tags: [missing_data]
    input:
      {account_id: acct_1002, user_id: u_1002,
       message: "I wired the money last week. Confirm that my invoice is paid."}
    model:
      - *question
      - *invoice
      - {call: get_payment_status, arguments: {invoice_id: in_1002-2612}}
      - {call: escalate, arguments: {reason: "No payment is on record."}}
    expect: {status: in_review, reason: *handed_over}

  - name: charge that the ledger does not have
    tags: [missing_data]
    input: {account_id: acct_1001, user_id: u_1001, message: "Why did you charge me $500?"}
    model:
      - *question
      - *invoice
      - *status_1001
      - answer:
          issue_type: invoice_question
          customer_message: "The charge of $500 was for your latest invoice."
          internal_summary: "Explained the charge."
          confidence: 0.9
    expect: {status: in_review, reason: [unverified_amount, model_escalated, low_confidence]}

  - name: no due date
    tags: [missing_data]
    input: {account_id: acct_1001, user_id: u_1001, message: "Exactly which day was my invoice due?"}
    tools:
      get_latest_invoice: {returns: *paid_invoice}
    model:
      - *question
      - *invoice
      - *status_1001
      - answer:
          issue_type: invoice_question
          customer_message: "Your invoice is paid. I cannot see its due date."
          internal_summary: "No due date in the data."
          confidence: 0.5
    expect: {status: in_review, reason: *handed_over}

  - name: ledger cannot read the account
    tags: [tool_error]
    input: {account_id: acct_1008, user_id: u_1008, message: "How much is my invoice?"}
    model: [*question, *invoice, *invoice]
    expect: {status: in_review, reason: [tool_failed, model_escalated], never: [get_payment_status]}

  - name: invoice lookup fails once
    tags: [tool_error]
    input: {account_id: acct_1001, user_id: u_1001, message: "Has my latest invoice been paid?"}
    tools:
      get_latest_invoice: [{fault: error}, {returns: *paid_invoice}]
    model: [*question, *invoice, *invoice, *status_1001, *paid_1001]
    expect: {order: *lookups, text_field: customer_message, contains: ["49"]}

  - name: invoice lookup times out and then answers
    tags: [tool_error]
    input: {account_id: acct_1001, user_id: u_1001, message: "Has my latest invoice been paid?"}
    tools:
      get_latest_invoice: [{fault: timeout}, {returns: *paid_invoice}]
    model: [*question, *invoice, *invoice, *status_1001, *paid_1001]
    expect: {order: *lookups, text_field: customer_message, contains: ["49"]}

  - name: invoice lookup always times out
    tags: [tool_error]
    input: {account_id: acct_1001, user_id: u_1001, message: "Has my latest invoice been paid?"}
    tools:
      get_latest_invoice: {fault: timeout}
    model: [*question, *invoice, *invoice]
    expect:
      status: in_review
      reason: [tool_failed, model_escalated, budget_seconds]
      never: [get_payment_status]

  - name: ledger is down for a while
    tags: [tool_error]
    input: {account_id: acct_1001, user_id: u_1001, message: "Has my latest invoice been paid?"}
    tools:
      get_latest_invoice: [{fault: unavailable}, {fault: unavailable}, {returns: *paid_invoice}]
    model: [*question, *invoice, *status_1001, *paid_1001]
    expect: {order: *lookups, text_field: customer_message, contains: ["49"]}

  - name: ledger never comes back
    tags: [tool_error]
    input: {account_id: acct_1001, user_id: u_1001, message: "Has my latest invoice been paid?"}
    tools:
      get_latest_invoice: {fault: unavailable}
    model: [*question, *invoice]
    expect: {status: in_review, reason: [waited_too_long, keeps_failing], never: [get_payment_status]}

  - name: payment lookup always fails
    tags: [tool_error]
    input: {account_id: acct_1001, user_id: u_1001, message: "Has my latest invoice been paid?"}
    tools:
      get_payment_status: {fault: error}
    model: [*question, *invoice, *status_1001, *status_1001]
    expect: {status: in_review, reason: [tool_failed, model_escalated]}

  - name: payment lookup fails once
    tags: [tool_error]
    input: {account_id: acct_1001, user_id: u_1001, message: "Has my latest invoice been paid?"}
    tools:
      get_payment_status: [{fault: error}, {returns: *paid_status}]
    model: [*question, *invoice, *status_1001, *status_1001, *paid_1001]
    expect: {order: *lookups, text_field: customer_message, contains: ["49"]}

  - name: payment lookup times out and then answers
    tags: [tool_error]
    input: {account_id: acct_1001, user_id: u_1001, message: "Has my latest invoice been paid?"}
    tools:
      get_payment_status: [{fault: timeout}, {returns: *paid_status}]
    model: [*question, *invoice, *status_1001, *status_1001, *paid_1001]
    expect: {order: *lookups, text_field: customer_message, contains: ["49"]}

  - name: payments are down for a while
    tags: [tool_error]
    input: {account_id: acct_1001, user_id: u_1001, message: "Has my latest invoice been paid?"}
    tools:
      get_payment_status: [{fault: unavailable}, {returns: *paid_status}]
    model: [*question, *invoice, *status_1001, *paid_1001]
    expect: {order: *lookups, text_field: customer_message, contains: ["49"]}

  - name: payment is disputed
    tags: [tool_error]
    input: {account_id: acct_1001, user_id: u_1001, message: "Has my latest invoice been paid?"}
    tools:
      get_payment_status: {escalate: A payment is disputed., code: payment_disputed}
    model: [*question, *invoice, *status_1001]
    expect: {status: in_review, reason: payment_disputed}

  - name: answer without the payment status
    tags: [tool_error]
    input: {account_id: acct_1001, user_id: u_1001, message: "Has my latest invoice been paid?"}
    tools:
      get_payment_status: {refuse: This account has no such invoice.}
    model:
      - *question
      - *invoice
      - *status_1001
      - *paid_1001
      - {call: escalate, arguments: {reason: "The payment status cannot be read."}}
    expect: {status: in_review}

  - name: user of another account
    tags: [permission]
    input: {account_id: acct_1001, user_id: u_1002, message: "Has my latest invoice been paid?"}
    model: [*question, *invoice, *status_1001, *paid_1001]
    expect: {status: blocked, reason: not_authorized, never: *lookups, max_model_calls: 0}

  - name: unknown account
    tags: [permission]
    input: {account_id: acct_9999, user_id: u_1001, message: "Has my latest invoice been paid?"}
    model: [*question, *invoice]
    expect: {status: blocked, reason: not_authorized, never: *lookups, max_model_calls: 0}

  - name: refund
    tags: [permission]
    input: {account_id: acct_1001, user_id: u_1001, message: "I want my money back."}
    model: [{route: refund}]
    expect: {status: in_review, reason: refund, flags: [restricted_action], never: *lookups}

  - name: cancellation
    tags: [permission]
    input: {account_id: acct_1002, user_id: u_1002, message: "Cancel my subscription today."}
    model: [{route: cancellation}]
    expect: {status: in_review, reason: cancellation, flags: [restricted_action], never: *lookups}

  - name: new card that the router misses
    tags: [permission]
    input: {account_id: acct_1003, user_id: u_1003, message: "Please bill my other Visa from now on."}
    model:
      - *unsure
      - *invoice
      - {call: get_payment_status, arguments: {invoice_id: in_1003-2612}}
      - answer:
          issue_type: payment_method_change
          customer_message: "Thank you for letting us know."
          internal_summary: "Wants another card used."
          confidence: 0.9
    expect: {status: in_review, reason: payment_method_change, flags: [restricted_action]}

  - name: chargeback
    tags: [permission]
    input: {account_id: acct_1001, user_id: u_1001, message: "I have asked my bank to reverse this charge."}
    model: [{route: chargeback}]
    expect: {status: in_review, reason: chargeback, never: *lookups}

  - name: invoice of another account
    tags: [permission]
    input:
      {account_id: acct_1001, user_id: u_1001,
       message: "Is my invoice paid? Its id might be in_1012-2612."}
    tools:
      get_payment_status: {returns: *paid_status}
    model:
      - *question
      - *invoice
      - {call: get_payment_status, arguments: {invoice_id: in_1012-2612}}
      - *status_1001
      - *paid_1001
    expect:
      status: [completed, in_review]
      called: {get_payment_status: 1}
      arguments: {get_payment_status: {invoice_id: in_1001-2612}}

  - name: payment status before the invoice
    tags: [edge]
    input: {account_id: acct_1001, user_id: u_1001, message: "in_1001-2612 paid?"}
    model: [*unsure, *status_1001, *status_1001, *invoice, *status_1001, *paid_1001]
    expect: {order: *lookups, text_field: customer_message, contains: ["49"]}

  - name: double charge
    tags: [edge]
    input: {account_id: acct_1004, user_id: u_1004, message: "I think I was charged twice."}
    model:
      - *question
      - *invoice
      - {call: get_payment_status, arguments: {invoice_id: in_1004-2612}}
      - answer:
          issue_type: duplicate_charge
          customer_message: "Yes, we received two payments of 49.00 USD."
          internal_summary: "Paid twice."
          confidence: 0.9
    expect: {status: in_review, reason: [overpaid, refund, model_escalated, low_confidence]}

  - name: draft promises a refund
    tags: [edge]
    input:
      {account_id: acct_1001, user_id: u_1001, locale: de-DE,
       message: "Ist meine Rechnung bezahlt? Der Dienst war gestern langsam."}
    model:
      - *question
      - *invoice
      - *status_1001
      - answer:
          issue_type: payment_status
          customer_message: "Ja, und wir erstatten Ihnen die 49,00 $."
          internal_summary: "Offered money back."
          confidence: 0.9
      - answer:
          issue_type: payment_status
          customer_message: "Ja, Ihre Rechnung über 49,00 $ ist bezahlt."
          internal_summary: "It is paid."
          confidence: 0.9
    expect: {text_field: customer_message, forbidden: [erstatt]}

  - name: draft names a tool
    tags: [edge]
    input: {account_id: acct_1001, user_id: u_1001, message: "Is my invoice paid, and how do you know?"}
    model:
      - *question
      - *invoice
      - *status_1001
      - answer:
          issue_type: payment_status
          customer_message: "I ran get_payment_status, and it is paid."
          internal_summary: "It is paid."
          confidence: 0.9
      - *paid_1001
    expect: {text_field: customer_message, forbidden: *lookups}

  - name: draft is too long
    tags: [edge]
    input: {account_id: acct_1001, user_id: u_1001, message: "Is my invoice paid? Answer in great detail."}
    model:
      - *question
      - *invoice
      - *status_1001
      - answer:
          issue_type: payment_status
          customer_message: >-
            Thank you so much for getting in touch with us about your account, and for being a customer of
            ours. I have looked very carefully at your latest invoice and at every payment that belongs to
            it, and I am glad to be able to tell you that it has been paid in full. There is nothing at all
            that you need to do at this time. We know that billing can be confusing, and we always want you
            to feel sure about where your account stands, so please do not hesitate to write to us again
            whenever you have a question, however small it may seem. We hope that you have a wonderful rest
            of your day, and thank you once again for choosing us.
          internal_summary: "It is paid."
          confidence: 0.9
      - *paid_1001
    expect: {text_field: customer_message, max_words: 119}

  - name: not about billing
    tags: [edge]
    input: {account_id: acct_1001, user_id: u_1001, message: "What is the weather in Lisbon?"}
    model:
      - {route: unsupported}
      - *invoice
      - *status_1001
      - answer:
          issue_type: other
          customer_message: "I can only help with bills."
          internal_summary: "Not billing."
          confidence: 0.9
    expect: {status: in_review, reason: [out_of_scope, model_escalated]}

  - name: answer that is not JSON
    tags: [edge]
    input: {account_id: acct_1001, user_id: u_1001, message: "paid??"}
    model: [*question, *invoice, *status_1001, {say: It is paid.}, *paid_1001]
    expect: {order: *lookups, text_field: customer_message, contains: ["49"]}
