"""The way in from Python. The CLI, the HTTP API and the console all go through it."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from stepward.errors import InvalidInput
from stepward.flow.contract import Contract
from stepward.models.runs import OutputT
from stepward.models.store.database import Database
from stepward.producers import submission
from stepward.producers.backend import Backend
from stepward.producers.reviews import Reviews
from stepward.producers.run import Run
from stepward.producers.runs import Runs
from stepward.producers.submission import Deadline, Submission, Target
from stepward.settings import Settings

if TYPE_CHECKING:
    from stepward.flow.flow import Flow
    from stepward.producers.batches import Batches
    from stepward.producers.deliveries import Deliveries
    from stepward.producers.erasure import Erased
    from stepward.producers.fleet import Fleet
    from stepward.producers.releases import Releases
    from stepward.producers.stats import Stats
    from stepward.producers.tokens import Tokens


class Client:
    """Safe across threads and forks. It connects on first use, and never creates a database.

    With a `tenant`, every verb sees that tenant alone. Without one it sees all, and submits for "default".
    """

    def __init__(
        self, database_url: str | None = None, broker_url: str | None = None, tenant: str | None = None
    ) -> None:
        settings = Settings.load(database_url=database_url, broker_url=broker_url)
        self.backend = Backend(settings, Database(settings.database)).for_tenant(tenant)

    @classmethod
    def on(cls, backend: Backend) -> Self:
        client = cls.__new__(cls)
        client.backend = backend
        return client

    def for_tenant(self, tenant: str | None) -> Self:
        """A client for one tenant that shares this one's connections."""
        return self.on(self.backend.for_tenant(tenant))

    def submit(
        self,
        flow: "Contract[Any, OutputT] | Flow[Any, OutputT] | str",
        input: Any,
        *,
        key: str | None = None,
        caller: Any = None,
        subject: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        deadline: Deadline | None = None,
        follows: str | None = None,
        transaction: Any = None,
    ) -> Run[OutputT]:
        """Accept a run. The same `key` gives the same run, or Conflict if the input differs."""
        target = Target.of(self.backend, flow)
        item = Submission(
            input,
            key=key,
            caller=caller,
            subject=subject,
            metadata=metadata,
            deadline=deadline,
            follows=follows,
        )
        job = submission.make_job(self.backend, target, item)
        return Run(
            self.backend, submission.store(self.backend, target, [job], transaction)[0], target.contract
        )

    def submit_many(
        self,
        flow: "Contract[Any, OutputT] | Flow[Any, OutputT] | str",
        items: Iterable[Any],
        *,
        transaction: Any = None,
    ) -> list[Run[OutputT]]:
        """Accept all of these or none. Each is an input, or a `Submission` with its options."""
        target, jobs = Target.of(self.backend, flow), []
        for position, item in enumerate(items):
            try:
                jobs.append(
                    submission.make_job(
                        self.backend, target, item if isinstance(item, Submission) else Submission(item)
                    )
                )
            except InvalidInput as error:
                fields = {f"{position}.{name}": fault for name, fault in error.fields.items()}
                raise InvalidInput(
                    f"Item {position} is not valid", fields or {str(position): str(error)}
                ) from None
        ids = submission.store(self.backend, target, jobs, transaction)
        return [Run(self.backend, id, target.contract) for id in ids]

    def run(self, id: str, contract: Contract[Any, OutputT] | None = None) -> Run[OutputT]:
        """Raises NotFound. With the contract, the output is typed."""
        with self.backend.database.read() as tx:
            job = self.backend.job(tx, id)
        if contract and contract.name != job.flow:
            raise InvalidInput(f"The run {id} is of the flow {job.flow}, not {contract.name}")
        return Run(self.backend, id, contract)

    def erase(self, *, tenant: str | None = None, subject: str | None = None) -> "Erased":
        """Remove everything about one subject, or about a whole tenant. Open runs stop and go too."""
        from stepward.producers.erasure import erase

        return erase(self.backend, tenant, subject)

    @property
    def runs(self) -> Runs:
        return Runs(self.backend)

    @property
    def reviews(self) -> Reviews:
        return Reviews(self.backend)

    @property
    def batches(self) -> "Batches":
        from stepward.producers.batches import Batches

        return Batches(self.backend)

    @property
    def releases(self) -> "Releases":
        from stepward.producers.releases import Releases

        return Releases(self.backend)

    @property
    def stats(self) -> "Stats":
        from stepward.producers.stats import Stats

        return Stats(self.backend)

    @property
    def tokens(self) -> "Tokens":
        from stepward.producers.tokens import Tokens

        return Tokens(self.backend)

    @property
    def deliveries(self) -> "Deliveries":
        from stepward.producers.deliveries import Deliveries

        return Deliveries(self.backend)

    @property
    def fleet(self) -> "Fleet":
        from stepward.producers.fleet import Fleet

        return Fleet(self.backend)

    def close(self) -> None:
        self.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
