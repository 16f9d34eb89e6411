"""Train and score AFRNet: python -m afrnet_tf.main [--dataset=AWA2] [flags]"""

from functools import partial

from common import run
from common.command_line import run_command

if __name__ == "__main__":
    run_command(partial(run.main, "afrnet", __doc__))
