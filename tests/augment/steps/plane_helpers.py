"""Step recipes run as the server runs them, on sources that have planes of labels."""

import dataclasses

import numpy as np

from augfeed_augment.addresses import launch_on, output_address, source_address
from augfeed_augment.labels import kinds_named
from augfeed_augment.program import LoadedPlanes, PixelTable
from augfeed_augment.programs import build_program
from tests.augment.steps.helpers import annotate


class PlaneServer:
    def __init__(self, recipe, images, planes, boxes=None, *, task=None, columns=None, asked=(), **more):
        """`planes` has each source's (H, W) array by its kind. Without a task, that is the only kind."""
        columns = columns or {}
        self.images, self.planes, kinds = images, planes, frozenset([*planes, *columns])
        self.annotations = dataclasses.replace(
            annotate(images, boxes), task=task or next(iter(planes)), kinds=kinds, column=columns.get, **more
        )
        self.program = build_program(recipe, self.annotations, training=True, kinds=frozenset(asked))

    def serve(self, at, gpu=None):
        """The plan, and by the name of each plane its samples, as (channels, height, width)."""
        program, sources = self.program, self.program.sources(at, at.positions % len(self.images))
        parts = [self.images, *(self.planes[kind.name] for kind in kinds_named(program.needs))]
        with launch_on(gpu) as launch:
            addresses = np.array([[source_address(each, launch) for each in part] for part in parts]).T
            if launch:
                launch.upload()
            pixels = PixelTable(addresses[sources.values], self.annotations.sizes[sources.values])
            loaded = LoadedPlanes(sources.values, pixels, gpu)
            plan = program.plan(at, sources, dataclasses.replace(self.annotations, loaded=loaded))
            assert (plan.sizes <= program.outputs[0].shape[1:]).all()
            assert plan.sizes.prod(axis=1).max() <= program.most_pixels
            served = {
                spec.name: [np.full((spec.shape[0], *size), 77, spec.dtype) for size in plan.sizes]
                for spec in program.outputs
                if spec.is_plane
            }
            outputs = np.array([[output_address(each, launch) for each in own] for own in served.values()])
            program.render(plan, pixels, PixelTable(outputs.T, plan.sizes), gpu)
        return plan, served
