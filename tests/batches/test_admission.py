"""Who gets the workers: live before batch, tenants evenly, and nobody for a model that is paused."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from stepward import Contract, Flow
from stepward.models.store.admission import share
from stepward.models.wakeups import Stream
from stepward.testing import fault
from stepward.workers.sweeper.admit import admit
from tests.batches.desk import desk, model
from tests.support.shop import SHOP, TICKET, Reply, Ticket

FLEET = [(100, {"a", "b"})] * 2


def live(tenant="t", flow="a"):
    return Stream("live", flow, "", tenant)


def batch(id="1", tenant="t", flow="a"):
    return Stream("batch", flow, id, tenant)


def test_a_batch_leaves_room_for_live_runs_and_still_advances():
    assert share([batch()], {}, FLEET, {}) == {batch(): 180}
    assert share([batch()], {live(): 20}, FLEET, {}) == {batch(): 140}
    assert share([batch(), live()], {live(): 250}, FLEET, {}) == {live(): 0, batch(): 20}


def test_a_tenant_gains_nothing_by_flooding_or_by_splitting_its_batch():
    assert share([live(), live("quiet")], {live(): 250}, FLEET, {}) == {live(): 0, live("quiet"): 125}
    room = share([batch("1"), batch("2"), batch("3"), batch("4", "quiet")], {}, FLEET, {})
    assert list(map(room.get, sorted(room))) == [30, 30, 30, 90]


def test_streams_that_wait_for_gemini_take_no_part_from_the_others():
    paused = dict.fromkeys([live("x"), live("y"), batch("1"), batch("2", "x")], 0)
    others = {live(flow="b"): 250, batch("3", flow="b"): 180}
    assert share([*paused, *others], {}, FLEET, paused) == paused | others
    assert share([batch("1"), batch("2")], {}, FLEET, {batch("1"): 5}) == {batch("1"): 5, batch("2"): 175}


streams = st.builds(batch, st.sampled_from("1234"), st.sampled_from("tuv"), st.sampled_from("ab"))
counts = st.dictionaries(streams, st.integers(0, 100), max_size=4)


@given(st.sets(streams, min_size=1), counts, counts)
def test_batches_never_pass_their_window(wanting, in_play, most):
    room = share(wanting, in_play, FLEET, most)
    assert sum(room.values()) <= max(0, 180 - sum(in_play.values()))
    assert all(0 <= room[stream] <= most.get(stream, 180) for stream in wanting)


def in_play(site):
    with site.database.read() as tx:
        rows = tx.tuples("SELECT stream FROM stepward_work WHERE admitted")
    return Counter((stream.lane, stream.tenant) for stream in (Stream.parse(text) for (text,) in rows))


def test_a_backlog_waits_in_the_database_and_a_live_run_passes_it(site):
    slots = site.engine.settings.concurrency
    site.batches.create(SHOP, [TICKET] * 3 * slots)
    site.client.for_tenant("noisy").submit_many(SHOP, [TICKET] * 3 * slots)
    admit(site.engine)
    admit(site.engine)
    site.client.submit(SHOP, TICKET)
    playing = in_play(site)
    assert playing["live", "default"] == 1
    assert playing["live", "noisy"] == 1.25 * slots
    assert playing["batch", "default"] == 0.1 * slots


def test_a_paused_model_keeps_its_backlog_out_of_the_way(site):
    other = Flow(Contract("other", input=Ticket, output=Reply), model="gemini-other", prompt="Help.")
    site.deploy(desk(), other)
    spent = fault(429, quota_id="GenerateRequestsPerDayPerProjectPerModel")
    site.gemini.script = lambda request: spent if request.model == other.model else model(request)
    slots = site.engine.settings.concurrency
    stuck = site.batches.create("other", [TICKET] * 5 * slots).id
    site.work()
    assert site.run([TICKET] * 5).counts == {"completed": 5}
    with site.database.read() as tx:
        touched = tx.value("SELECT count(*) FROM stepward_work WHERE fence > 0")
    assert 0 < touched <= slots
    assert site.batches.get(stuck).done == 0 and not in_play(site)
