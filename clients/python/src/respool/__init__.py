"""Durable message streams with consumer groups on plain PostgreSQL.

Begin with `connect`, or with `respool.asyncio.connect`.
"""

from respool import asyncio, testing
from respool._client import Client, connect, migrate
from respool._codec import Codec
from respool._delivery import Batch, Delivery
from respool._draft import Draft
from respool._errors import Error
from respool._group import Group, GroupStatus
from respool._member.options import Consumed, ConsumeOptions
from respool._message import Message
from respool._outcomes import Delay, GiveUp, Stop, Uncertain
from respool._schema import migrate_within, migration_sql
from respool._stream import Stream

__all__ = [
    "Batch",
    "Client",
    "Codec",
    "ConsumeOptions",
    "Consumed",
    "Delay",
    "Delivery",
    "Draft",
    "Error",
    "GiveUp",
    "Group",
    "GroupStatus",
    "Message",
    "Stop",
    "Stream",
    "Uncertain",
    "asyncio",
    "connect",
    "migrate",
    "migrate_within",
    "migration_sql",
    "testing",
]
