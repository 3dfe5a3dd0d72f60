"""Ticket files: helpdesk exports in, result files out."""

from stepward.producers.tickets.mapping import Mapping
from stepward.producers.tickets.reader import Row, TicketFile, open_tickets, read_tickets
from stepward.producers.tickets.writer import check_results_path, write_rows

__all__ = [
    "Mapping",
    "Row",
    "TicketFile",
    "check_results_path",
    "open_tickets",
    "read_tickets",
    "write_rows",
]
