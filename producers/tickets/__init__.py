"""Reading helpdesk exports."""
