defaults:
  - _self_
  - scale: auto
  - search: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seeds: null  # A count or a list. The experiment has its own.
samples: null  # Points to draw from random axes.
out: null  # A new dated folder under outputs/<experiment>/.
store: outputs/store
dry_run: false
track: null  # tensorboard, wandb or mlflow.

platform: null  # cpu, gpu or tpu. The run fails if JAX finds none.
devices: null  # A count or a list of indices. All by default.
memory: null  # The most that a chunk may take, such as 4GB.
memory_fraction: null  # The share of each device's memory that this process may take.
chunk_size: null  # Runs at once. Measured by default.

hosts:
  join: false  # Let JAX find the other hosts of a TPU pod or a Slurm job.
  coordinator: null  # Or give host:port, count and rank.
  count: null
  rank: null

slurm:  # Setting any of these submits the command as a job.
  partition: null
  account: null
  gpus: null  # On each node.
  cpus: null  # On each node.
  memory: null  # On each node, such as 32G.
  nodes: null
  time: null  # Minutes, or hours:minutes:seconds.

hydra:
  output_subdir: null
  run:
    dir: .
  help:
    app_name: jaxsweep
    template: |
      Write one run, get the whole sweep.

        python -m jaxsweep                                     list the experiments
        python -m jaxsweep +experiment=NAME [FIELD=VALUE ...]  a value pins a field; [a,b] makes an axis
        python -m jaxsweep -m +experiment=NAME FIELD=a,b       a multirun, fused into the same programs
        python -m jaxsweep +experiment=NAME dry_run=true       its fields, runs, programs and memory
        python -m jaxsweep report FOLDER                       rebuild a report from an output folder or a store
        python -m jaxsweep store list|merge|remove             manage a store
        python -m jaxsweep audit PATH                          what can be learned from a log of transitions

      Config groups:

      $APP_CONFIG_GROUPS
      Settings:

      $CONFIG
      Use --config-dir DIR for your own experiments, and --hydra-help for Hydra's flags.
