import sys

from wsod.engine.job_command import run_job_command

if __name__ == "__main__":
    sys.exit(run_job_command(sys.argv[1:]))
