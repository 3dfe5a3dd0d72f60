from django.contrib.auth.models import AbstractBaseUser
from django.db import models


class User(AbstractBaseUser):
    USERNAME_FIELD = "username"
    username = models.TextField(unique=True)
    account_id = models.TextField()


class Question(models.Model):
    message = models.TextField()
    run_id = models.TextField()
