import os
import re

from autotune.explain.subject import Subject
from autotune.runtime.kernel_file import read_kernel_file, row_major_workload
from tests.kernels import ROOT, under_linux

PAGE = ROOT / "docs" / "internals" / "passes.md"
INNER_LOOP = {
    "llvm": r"(?m)^(\w+):.*\n(?:  .*\n)*?  br .*label %\1\b.*",
    "gas": r"(?m)^(\.LBB\w+):.*\n(?:\s.*\n)*?\tj\w+\t\1$",
}


def excerpt(section):
    if section.language not in INNER_LOOP:
        return section.body
    loop = re.search(INNER_LOOP[section.language], section.text)[0]
    return re.sub(r"\s+[#;] .*", "", loop).expandtabs(4)


def test_the_page_shows_what_each_pass_makes_of_its_kernel(tmp_path):
    """UPDATE_GOLDEN=1 rewrites the listings. Check then that the words between still hold."""
    page = PAGE.read_text("utf-8")
    (tmp_path / "product.toml").write_text(re.search(r"(?s)```toml\n(.*?)```", page)[1])
    file = read_kernel_file(tmp_path / "product.toml")
    workload = row_major_workload(file.definition, file.sizes[0], threads=1)
    subject = Subject(file, workload, file.schedules["tile"], "manual", under_linux("haswell"))

    words = dict(re.findall(r"(?s)\n## (\w+)\n\n(.*?)\n\n```", page))
    expected = page.partition("\n## ")[0] + "".join(
        f"\n## {each.stage}\n\n{words.get(each.stage, each.summary)}\n\n"
        f"```{each.language if each.changed else 'text'}\n{excerpt(each)}\n```\n"
        for each in subject.listings.walk()
    )
    if os.environ.get("UPDATE_GOLDEN"):
        PAGE.write_text(expected, "utf-8")
    assert PAGE.read_text("utf-8") == expected
