"""Alembic's entry point. The connection comes from `migrate`."""

from alembic import context

from stepward.models.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
with context.begin_transaction():
    context.run_migrations()
