import pytest

from hetero_async.threads import cgroup_quota

V1 = "5:cpuset:/other\n4:cpu,cpuacct:/a/b\n1:name=systemd:/other\n0::/a/b\n"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": str(quota), f"{folder}/cpu.cfs_period_us": "100"}


CASES = {
    "no quota": ("0::/a/b\n", {"a/b/cpu.max": "max 100"}, None),
    "a service's own, rounded up": ("0::/a/b\n", {"a/b/cpu.max": "150 100", "a/cpu.max": "400 100"}, 2),
    "its slice's is less": ("0::/a/b\n", {"a/b/cpu.max": "400 100", "a/cpu.max": "50 100"}, 1),
    "only its slice has one": ("0::/a/b\n", {"a/b/cpu.max": "max 100", "a/cpu.max": "300 100"}, 3),
    "a sibling's does not count": ("0::/a/b\n", {"a/c/cpu.max": "100 100"}, None),
    "a colon in the name": ("0::/a:b\n", {"a:b/cpu.max": "200 100"}, 2),
    "a container with a namespace": ("0::/\n", {"cpu.max": "200 100"}, 2),
    "outside the namespace": ("0::/../a\n", {"cpu.max": "200 100"}, None),
    "no list of groups": (None, {"cpu.max": "200 100"}, 2),
    "unreadable figures": ("0::/a\n", {"a/cpu.max": "100 0", "cpu.max": ""}, None),
    "v1": (V1, v1("cpu,cpuacct/a/b", -1) | v1("cpu,cpuacct/a", 300) | v1("cpu,cpuacct/other", 100), 3),
    "v1 mounted as cpu": (V1, v1("cpu/a/b", 200) | v1("cpu", -1), 2),
    "v1 in a container, under the host's name": (V1, v1("cpu", 200), 2),
}


@pytest.mark.parametrize(("groups", "files", "cores"), CASES.values(), ids=CASES)
def test_the_quota_is_the_least_on_the_way_up(tmp_path, groups, files, cores):
    root, membership = tmp_path / "root", tmp_path / "cgroup"
    if groups:
        membership.write_text(groups)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    assert cgroup_quota(root, membership) == cores
