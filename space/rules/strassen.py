"""The rule for Strassen's seven products: each operand's sums are made where it would be packed."""

from dataclasses import dataclass

from space.rules.builder import SpaceBuilder, even_factors
from space.rules.register_tile import tile_shapes

DEPTHS = (512, 256, 1024)  # of a block; each further one is another pass over the product


@dataclass(frozen=True)
class SevenProducts:
    stages: tuple[str, ...]  # the left operand, the right one, and their product

    def schedule(self, space: SpaceBuilder) -> None:
        left, right, product = map(space.nest.plan, self.stages)
        stage, threads = space.summary(product), space.nest.workload.threads
        *outer, m, n = [axis.name for axis in product.stage.axes]
        *sums, k = stage.reduced
        shapes = tile_shapes(stage, space.cpu, m, n)
        rows, width = space.holes(["rows", "width"], shapes)
        depths = even_factors(stage.extents[k], DEPTHS, 4)
        count = -(-stage.extents[n] // shapes[0][1])
        fitting = min(
            space.cpu.l2 // 2 // (depths[0] * shapes[0][1] * stage.item), count // threads
        )
        panels = even_factors(count, [fitting, fitting // 2, 2 * fitting])
        along, lanes = space.split(n, n, "oi", width)
        block, along = space.split(along, n, "bt", space.choice(panels))
        down, row = space.split(m, m, "oi", rows)
        deep, terms = space.split(k, k, "oi", space.choice(depths))
        terms, copies = space.split(terms, k, "su", space.choice([2, 1, 4]))
        space.step("reorder", *outer, block, *sums, deep, down, along, terms, copies, row, lanes)
        space.step("cache_write", stage.name, at=along, resume=False)
        space.step("vectorize", lanes)
        space.step("unroll", row)
        space.step("unroll", copies)
        if threads > 1:
            space.maybe(True, "parallel", block)
        space.step("cache_read", right.stage.tensor, at=deep)
        space.step("inline", right.stage.name)
        space.step("compute_at", left.stage.name, at=down)
        space.step("vectorize", left.order[-1])
