import itertools
import json

import hydra
import pytest
from helpers import write_experiment
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from jaxsweep.cli.compose import Composer


def spelled_out(jobs):
    for job in jobs:
        for values in itertools.product(*job.axes.values()):
            config = OmegaConf.create(json.loads(json.dumps(job.config).replace("${fields.", "${")))
            for key, value in zip(job.axes, values, strict=True):
                OmegaConf.update(config, key, value, force_add=True)
            yield OmegaConf.to_container(config, resolve=True)


@pytest.mark.parametrize(
    "line",
    [
        "+experiment=duffing_gru train.lr=1e-3,1e-2 model.width=range(8,20,4) +system.gamma=2",
        "+experiment=glob(linear*) scale=smoke,laptop system.c=choice(-0.5,0.5)",
        "+experiment=tied slope=1,2 points=3,4",
        "+experiment=duffing_gru train.lr=[1,2],[3] system.a=${train.epochs} train.epochs=range(1,3)",
    ],
)
def test_a_multirun_has_the_configs_of_hydras_own_sweeper(line):
    write_experiment("tied", "task: helpers.line\ntitle: slope ${slope}")
    with Composer("configs") as composer:
        ours = list(spelled_out(composer.jobs(line.split(), multirun=True)))
        parser = OverridesParser.create(GlobalHydra.instance().config_loader())
        (batch,) = BasicSweeper.split_arguments(parser.parse_overrides(list(map(composer.forced, line.split()))), None)
        theirs = [OmegaConf.to_container(hydra.compose("config", each), resolve=True) for each in batch]
    assert len(ours) == len(theirs) > 1 and all(config in ours for config in theirs)


def test_a_large_multirun_is_composed_once():
    with Composer() as composer:
        (job,) = composer.jobs(["+experiment=linear_gaussian", "system.c=range(0,55)", "train.lr=range(1,50)"], True)
    assert [len(axis) for axis in job.fields.values()] == [55, 49]
