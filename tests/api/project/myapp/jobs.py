handled = {}


async def handle_once(id, event):
    handled.setdefault(id, event)
