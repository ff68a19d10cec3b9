"""Every message that the product has."""

from ..mapreduce import fills
from ..mapreduce.messages import caller, status, tasks, worker
from ..membership import messages as membership_messages
from ..transport.wire import hello
from ..transport.wire.frames import Codec
from . import messages as client_messages
from . import operations
from .replication import messages as data_messages

_JOB_MESSAGES = caller, tasks, worker, status, fills
CODEC = Codec(
    [hello, membership_messages, data_messages, operations, *_JOB_MESSAGES, client_messages]
)
