"""Write the initial migration again from the tables. That is right only until a schema is released."""

import subprocess
import sys
from pathlib import Path

from alembic.autogenerate import produce_migrations, render_python_code
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from stepward.models.tables import metadata

TARGET = Path(__file__).parent.parent / "models/migrations/versions/initial.py"
HEAD = '''"""The initial schema, written by `make migration`."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
'''

with create_engine("sqlite://").connect() as connection:
    operations = produce_migrations(MigrationContext.configure(connection), metadata).upgrade_ops
lines = render_python_code(operations).splitlines()
TARGET.write_text(HEAD + "\n".join(line for line in lines if "# ###" not in line) + "\n")
subprocess.run([sys.executable, "-m", "ruff", "format", "-q", TARGET], check=True)
