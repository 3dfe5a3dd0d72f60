"""Posts to the docs' Django view and prints what happened. Django's set-up needs a process of its own."""

import json
from unittest.mock import patch

import django
from django.conf import settings
from django.db import connection
from django.test import Client
from django.urls import path

from stepward.models.store.database import Database
from stepward.settings import Settings
from tests.api.django_settings import django_database
from tests.support.docs import examples

settings.configure(
    DATABASES={"default": django_database(Database(Settings.load().database))},
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth", "myapp"],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
    AUTH_USER_MODEL="myapp.User",
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["testserver"],
    SECRET_KEY="test",
)
django.setup()

view = {"__name__": "views"}
exec(next(block for block in examples("docs/web-backends.md") if "django" in block), view)
urlpatterns = [path("ask", view["ask"])]
Question, User = view["Question"], django.apps.apps.get_model("myapp.User")
with connection.schema_editor() as editor:
    editor.create_model(Question)
    editor.create_model(User)

http = Client()
http.force_login(User.objects.create(username="u_1001", account_id="acct_1001"))
accepted = http.post("/ask", {"message": "From Django: was my last invoice paid?"})
refused = http.post("/ask", {"message": "From Django: " + "x" * 1_000_000})
http.raise_request_exception = False
# The view's second save fails, after the run was submitted.
with patch.object(Question, "_do_update", side_effect=OSError):
    failed = http.post("/ask", {"message": "From Django: this one is rolled back."})
stored = list(Question.objects.values_list("run_id", flat=True))
print(json.dumps({"statuses": [each.status_code for each in (accepted, refused, failed)], "runs": stored}))
