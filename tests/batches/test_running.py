"""Carrying on, steering and capping a batch."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from stepward import Conflict, InvalidInput
from stepward.producers.batches import StoredRuns, loading
from stepward.testing import answer
from tests.batches.desk import desk, model
from tests.support.shop import SHOP


def calls(site):
    return len(site.gemini.requests)


def cut_off(stage, rows, total):
    if stage == "loading":
        raise KeyboardInterrupt


def on_first_call(site, act):
    """While that call is in flight."""

    def script(request):
        site.gemini.script = model
        act()
        return model(request)

    site.gemini.script = script


def test_a_preview_stores_nothing(site):
    read = site.batches.preview("shop", site.file("hello", ""))
    assert (read.rows, read.valid, read.rejected, read.key) == (2, 1, 1, "Ticket ID")
    assert read.first[0].input == {"account_id": "acct_1", "message": "hello"}
    assert site.batches.list() == site.client.runs.list() == []


def test_a_load_that_is_cut_off_carries_on_without_paying_twice(site, monkeypatch, tmp_path):
    monkeypatch.setattr(loading, "PAGE", 2)
    file = site.file(*"abcde")
    with pytest.raises(KeyboardInterrupt):
        site.run(file, on_progress=cut_off)
    site.work()
    (batch,) = site.batches.list()
    assert (batch.state, batch.done) == ("loading", 2)
    with pytest.raises(Conflict, match="not fully loaded"):
        site.batches.export(batch.id, tmp_path / "out.csv")
    assert site.run(file).counts == {"completed": 5}
    assert (len(site.batches.list()), calls(site)) == (1, 5)


def test_the_same_command_twice_at_once_makes_one_batch(site, monkeypatch):
    monkeypatch.setattr(loading, "PAGE", 3)
    file = site.file(*["hello"] * 20)
    with ThreadPoolExecutor(4) as pool:
        accepted = list(pool.map(lambda _: site.batches.create("shop", file, live=True), range(4)))
    assert len({each.id for each in accepted}) == 1
    assert len(site.client.runs.list(limit=100)) == sum(each.added for each in accepted) == 20


def test_an_edited_file_runs_only_what_changed(site):
    first = site.run(site.file("a", "", "c"))
    accepted = site.batches.create("shop", site.file("a", "mended", "other", "more"))
    assert (accepted.id, accepted.kept, accepted.added, accepted.changed) == (first.id, 1, 3, 1)
    last = site.batches.create("shop", site.file("a", "mended", "other"))
    site.work()
    assert (last.withdrawn, calls(site)) == (1, 4)
    assert [row.output["text"] for row in site.batches.results(first.id)] == ["a", "mended", "other"]


def test_other_tickets_under_the_same_name_are_another_batch(site):
    file = site.file("a")
    first = site.run(file)
    file.write_text(file.read_text().replace("001", "900"))
    assert site.run(file).id != first.id
    assert site.batches.get(first.id) == first


def test_rows_without_keys_all_run_and_carry_on_by_name(site):
    rows = [{"account_id": "a", "message": "same"}] * 2 + [{"message": "no account"}]
    batch = site.run(rows, name="mine")
    assert batch.counts == {"completed": 2, "rejected": 1}
    assert (site.run(rows, name="mine"), calls(site)) == (batch, 2)
    assert site.run(rows).id != batch.id


def test_a_deploy_starts_a_rehearsal_afresh_only_once_it_has_been_seen(site):
    file = site.file("a", "b")
    first = site.batches.create("shop", file)
    site.deploy(desk(prompt="Be brief."))
    again = site.batches.create("shop", file)
    assert again.id == first.id and again.newer_release
    site.work()
    assert site.batches.wait(first.id).state == "finished"
    assert {request.system.startswith("Help") for request in site.gemini.requests} == {True}
    second = site.run(file)
    assert (second.release, calls(site)) == (again.newer_release, 4)


def test_a_pause_keeps_the_reply_in_flight(site):
    id = site.batches.create("shop", site.file(*["read"] * 3)).id
    on_first_call(site, lambda: site.batches.pause(id))
    site.work()
    batch = site.batches.wait(id)
    assert (batch.state, batch.done) == ("paused", 0) and 1 <= calls(site) <= 3
    site.batches.resume(id)
    site.work()
    assert (site.batches.get(id).counts, calls(site)) == ({"completed": 3}, 6)


def test_only_a_batch_without_a_worker_is_set_aside_and_its_command_takes_it_up(site):
    file = site.file("a", "b")
    ours, other = (site.batches.create("shop", file, live=live).id for live in (False, True))
    assert site.batches.set_aside() == []
    with site.database.write() as tx:
        tx.run("DELETE FROM stepward_workers")
    assert site.batches.set_aside(but=ours) == [other]
    site.work()
    assert (site.batches.get(other).state, calls(site)) == ("set_aside", 2)
    assert site.run(file, live=True).state == "finished"


def test_a_cancelled_batch_can_be_retried(site):
    id = site.batches.create("shop", site.file(*["read"] * 4), max_usd=1).id  # A cap starts one run first.
    on_first_call(site, lambda: site.batches.cancel(id, by="desk"))
    site.work()
    batch = site.batches.wait(id)
    assert (batch.state, batch.counts, calls(site)) == ("cancelled", {"cancelled": 4}, 1)
    with site.database.read() as tx:
        assert tx.value("SELECT count(*) FROM stepward_untallied") == 4
    with pytest.raises(Conflict, match="is cancelled"):
        site.batches.resume(id)
    assert site.batches.retry(id) == 4
    site.work()
    assert site.batches.get(id).counts == {"completed": 4}


def test_a_retry_takes_the_failures_alone(site):
    batch = site.run(site.file("a", "fail", "escalate"))
    assert batch.counts == {"completed": 1, "failed": 1, "in_review": 1}
    site.gemini.script = [answer(text="Better.")]
    assert (site.batches.retry(batch.id), site.batches.retry(batch.id)) == (1, 0)
    site.work()
    assert [status for status, _ in site.outcomes(batch)] == ["completed", "completed", "in_review"]


@pytest.mark.parametrize(("message", "each"), [("read", 2), ("clerk hello", 3)])
def test_a_cap_counts_the_runs_in_flight(site, message, each):
    cost = site.run([{"account_id": "a", "message": message}]).usd
    batch = site.run(site.file(*[message] * 20), max_usd=7.5 * cost)
    assert (batch.state, batch.done, batch.at_rest) == ("capped", 7, True)
    with pytest.raises(Conflict, match="Give a higher one"):
        site.batches.resume(batch.id)
    site.batches.resume(batch.id, max_usd=12.5 * cost)
    site.work()
    assert site.batches.get(batch.id).done == 12
    site.batches.resume(batch.id, uncapped=True)
    site.work()
    assert (site.batches.get(batch.id).state, calls(site)) == ("finished", 21 * each)


def test_a_cap_stops_a_model_without_a_price(site):
    site.deploy(desk(model="gemini-unheard-of"))
    batch = site.run(site.file(*"abcde"), max_usd=1)
    assert (batch.state, calls(site)) == ("unpriced", 1)


def test_a_sample_projects_the_cost_and_is_not_paid_for_again(site):
    file = site.file(*["hello"] * 20, "")
    sample = site.run(file, limit=4)
    assert sample.counts == {"skipped": 16, "completed": 4, "rejected": 1}
    whole = site.run(file)
    assert (whole.id, whole.usd, calls(site)) == (sample.id, pytest.approx(sample.projected_usd), 20)


def test_flex_is_half_price_and_reaches_the_runs_that_were_waiting(site):
    file = site.file("clerk hello")
    standard = site.run(file)
    site.gemini.requests.clear()
    site.batches.create("shop", file, new=True)
    flex = site.run(file, flex=True)
    assert [request.tier for request in site.gemini.requests] == ["flex"] * 3
    assert flex.usd == pytest.approx(standard.usd / 2)


def test_stored_runs_are_chosen_by_status_reason_release_and_date(site):
    done, escalated = (
        site.client.submit(SHOP, {"account_id": "a", "message": message}, key=message, caller={"id": "u"})
        for message in ("hello", "escalate")
    )
    site.work()
    site.run(site.file("a rehearsal is no source"))

    def keys(**chosen):
        return [row.key for row in site.batches.results(site.run(StoredRuns(**chosen)).id)]

    tomorrow = datetime.now(UTC) + timedelta(days=1)
    assert keys(release=done.outcome().release, until=tomorrow) == ["hello", "escalate"]
    assert keys(status="completed") == ["hello"]
    assert keys(reason=escalated.outcome().reason) == ["escalate"]
    with pytest.raises(InvalidInput, match="No stored live run"):
        keys(since=tomorrow)


@pytest.mark.parametrize("servers", ["sqlite"], indirect=True)
def test_bad_options_and_files_start_nothing(site):
    for options in ({"limit": 0}, {"max_usd": 0}, {"max_usd": float("nan")}):
        with pytest.raises(InvalidInput, match="not valid"):
            site.run(site.file("a"), **options)
    with pytest.raises(InvalidInput, match=r"No row of tickets\.csv can run\. Row 2"):
        site.run(site.file(""))
    with pytest.raises(InvalidInput, match="no tickets"):
        site.run([])
    assert site.batches.list() == []
