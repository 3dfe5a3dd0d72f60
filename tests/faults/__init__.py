"""Faults on real processes. Where the public reports about long jobs on Celery are held as tests:

learningequality/studio#3395, a job runs twice at once: test_leases, test_outages (the slow step)
attendee-labs/attendee#898, a redelivery destroys finished work: test_leases
ui-insight/vandalizer#804, "running" for ever: test_dead_workers
workfloworchestrator/orchestrator-core#898, accepted and never started: test_storm, test_outages
celery/celery#10205, a live worker stops consuming: test_storm
celery/celery#9849, delayed tasks fill memory: test_broker
OasisLMF/OasisPlatform#975, a poisonous job: test_dead_workers
celery/celery#9203, time limits do nothing: test_hung_tools
celery/celery#4296, enqueueing hangs: test_outages
Zipstack/unstract#2289, NUL discards a paid result: test_bad_input
langgenius/dify#22306, model calls exhaust the pool: test_broker
dimagi/commcare-connect#1122, the row is not there yet: test_broker
rhesis-ai/rhesis#1769, Redis fills: test_broker
mher/flower#1507, secrets in Flower: tests/privacy/test_leaks
"""
