"""Train and score BAAE: python -m baae_tf.main [--dataset=AWA2] [flags]"""

from functools import partial

from common import run
from common.command_line import run_command

if __name__ == "__main__":
    run_command(partial(run.main, "baae", __doc__))
