"""What a batch may do to the outside world."""

import pytest

from stepward import InvalidInput, NotFound
from stepward.producers.batches import Mapping, StoredRuns, Write
from tests.batches.desk import WORLD
from tests.support.shop import SHOP

DONE, PROPOSED = ("completed", None), ("completed", "write_proposed")


def paid():
    return sorted(each[1:] for each in WORLD if each[0] == "pay")


def test_a_rehearsal_reports_what_it_would_do_and_touches_nothing(site):
    site.engine.subscribers = ("webhook",)
    batch = site.run(site.file("read", "pay 5", "credit 500", "clerk pay 7", "escalate", "ask"))
    rows = list(site.batches.results(batch.id))

    assert site.outcomes(batch)[:4] == [DONE, PROPOSED, DONE, PROPOSED]
    assert [row.status for row in rows[4:]] == ["in_review", "awaiting_input"]
    assert [row.writes for row in rows[:4]] == [
        (),
        (Write(tool="pay", arguments={"cents": 5}),),
        (Write(tool="credit", arguments={"cents": 500}, needs_approval=True),),
        (Write(tool="pay", arguments={"cents": 7}),),
    ]
    assert rows[2].output == {"text": "After credit."}
    assert site.client.run(rows[0].run_id).outcome().tools == ("get_invoice",)
    assert (batch.state, batch.usd) == ("finished", pytest.approx(sum(row.usd for row in rows)))
    assert WORLD == []
    with site.database.read() as tx:
        for table in ("reviews", "deliveries", "writes", "work"):
            assert tx.value(f"SELECT count(*) FROM stepward_{table}") == 0, table


def test_a_rehearsal_uses_up_no_key(site):
    site.run(site.file("pay 5"))
    run = site.client.submit(SHOP, {"account_id": "acct_1", "message": "pay 6"}, key="001")
    site.work()
    assert (run.outcome().status, paid()) == ("completed", [("acct_1", 6)])


def test_a_live_batch_needs_a_key_for_each_ticket(site):
    file = site.file("pay 5")
    with pytest.raises(InvalidInput, match="needs a key for each ticket"):
        site.run(file, live=True, mapping=Mapping(key=""))
    file.write_text(file.read_text() + ",acct_2,pay 6\n")
    batch = site.run(file, live=True)
    assert site.outcomes(batch) == [DONE, ("rejected", "a live batch needs a key for each ticket")]
    assert paid() == [("acct_1", 5)]


def test_a_live_batch_writes_once_and_asks_people(site):
    file = site.file("pay 5", "credit 500", "clerk pay 7")
    batch = site.run(file, live=True)
    assert site.run(file, live=True) == batch
    assert (batch.state, batch.counts) == ("finished", {"completed": 2, "in_review": 1})
    assert paid() == [("acct_1", 5), ("acct_3", 7)]
    assert ("on_outcome", "001") in WORLD

    def applied():
        return [row.writes[0].applied for row in site.batches.results(batch.id)]

    assert applied() == [True, False, True]
    (item,) = site.client.reviews.list()
    site.client.reviews.approve(item.id, by="desk")
    site.work()
    assert applied() == [True] * 3


def test_a_live_ticket_that_has_changed_is_not_run_again(site):
    site.run(site.file("pay 5"), live=True)
    (row,) = site.batches.results(site.run(site.file("pay 9"), live=True).id)
    assert "has changed" in row.message
    assert paid() == [("acct_1", 5)]


@pytest.mark.parametrize("message", ["pay", "clerk pay"])
def test_a_person_decides_on_every_second_write_for_a_ticket(site, message):
    first = site.run(site.file(f"{message} 5"), live=True)
    second = site.run(site.file(f"{message} 9"), live=True, new=True)
    third = site.run(StoredRuns(status="completed"), live=True)
    assert site.batches.retry(first.id, status="completed") == 1
    single = site.client.submit(SHOP, {"account_id": "acct_1", "message": "pay 6"}, key="001")
    site.work()
    for batch in (first, second, third):
        assert site.outcomes(batch) == [("in_review", "repeat_write")]
    assert single.outcome().reason == "repeat_write"
    assert paid() == [("acct_1", 5)]


def test_tenants_share_neither_batches_nor_the_ledger(site):
    file = site.file("pay 5")
    acme, globex = (site.client.for_tenant(name).batches for name in ("acme", "globex"))
    ours, theirs = (each.create("shop", file, live=True).id for each in (acme, globex))
    site.work()
    assert paid() == [("acct_1", 5)] * 2
    assert [each.id for each in acme.list()] == [ours]
    for verb in (acme.get, acme.pause, acme.resume, acme.cancel, acme.retry, acme.results, acme.table):
        with pytest.raises(NotFound):
            verb(theirs)
    with pytest.raises(NotFound):
        acme.diff(ours, theirs)
    with pytest.raises(InvalidInput, match="No stored live run"):
        site.batches.create("shop", StoredRuns())


def test_card_numbers_reach_neither_the_database_nor_the_model(site):
    card = "4242 4242 4242 4242"
    file = site.file(f"my card is {card}")
    file.write_text(file.read_text() + f"002,acct_2,hello,{card}\n")
    assert card not in repr(site.batches.preview("shop", file))
    rows = list(site.batches.results(site.run(file).id))
    assert [row.status for row in rows] == ["completed", "rejected"]
    assert card not in repr(rows) + repr(site.gemini.requests[0].input)
