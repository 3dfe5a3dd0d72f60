"""Creating the database."""

import typer

app = typer.Typer()


@app.command()
def migrate() -> None:
    """Create the tables, or bring them up to date."""
    from stepward.models import migrations
    from stepward.models.store.database import Database
    from stepward.settings import Settings

    database = Database(Settings.load().database)
    migrations.migrate(database)
    typer.echo(f"The database at {database} is up to date.")
