from autotune.compiler.target import ARM_FEATURES, X86_FEATURES, target_cpu
from autotune.export.cpu_check import needed_features


def test_every_feature_of_every_named_cpu_is_checked():
    for name, features in (X86_FEATURES | ARM_FEATURES).items():
        cpu = target_cpu(name)
        assert (set(features.split()) & cpu.features) - {"sse", "sse2"} <= {*needed_features(cpu)}
