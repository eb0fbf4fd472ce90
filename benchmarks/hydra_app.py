"""The least that a Hydra user would write for `small.regression`. It compiles once in each process."""

import dataclasses
import json
from pathlib import Path

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig


@dataclasses.dataclass
class Config:
    a: float = 0.0
    b: float = 0.0


ConfigStore.instance().store("config", Config)


@hydra.main(None, "config", version_base="1.3")
def main(config):
    import jax

    from benchmarks.small import regression

    y = jax.jit(regression)(jax.random.key(0), config.a, config.b)["y"]
    Path(HydraConfig.get().runtime.output_dir, "result.json").write_text(json.dumps(float(y)))


if __name__ == "__main__":
    main()
