from stepward.examples.billing.sample import ACCOUNTS

ACCOUNT = {account.story: account_id for account_id, account in ACCOUNTS.items()}


def ticket(story="paid", message="Is my invoice paid?", **changes):
    account_id = ACCOUNT[story]
    return {"account_id": account_id, "user_id": ACCOUNTS[account_id].user_id, "message": message} | changes
