"""Every message that the product has."""

from ..mapreduce import fills
from ..mapreduce import messages as job_messages
from ..membership import messages as membership_messages
from ..transport.wire import hello
from ..transport.wire.frames import Codec
from . import messages as client_messages
from .replication import messages as data_messages

CODEC = Codec([hello, membership_messages, data_messages, job_messages, fills, client_messages])
