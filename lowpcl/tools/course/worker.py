from lowpcl.tools.worker import Stopped as Stopped
from lowpcl.tools.worker import TimedOut as TimedOut
from lowpcl.tools.worker import Worker as Worker
