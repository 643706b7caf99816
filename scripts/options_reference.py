"""Prints docs/options.md from the option models: python scripts/options_reference.py > docs/options.md"""

import json

from streamer.config import CorpusOptions, Deltas, Job, LoaderOptions, Normalize
from streamer.config.job import StoreBlock

INTRODUCTION = """\
# Options

Python calls and YAML files use the same names. `scripts/options_reference.py` writes this page.

In a YAML file, paths are relative to that file. Unknown and duplicate keys, tags and runaway aliases are errors.
`yes`, `no`, `007`, `1.10` and dates are plain words, so they can be class names; an option that is true or false takes
`yes` and `no` too. `streamer run CONFIG --set loader.window=21` overrides any key, as if written in the file.
"""
SECTIONS = {
    "A YAML file": Job,
    "`corpus`, or `Corpus.open`": CorpusOptions,
    "`store`, or `corpus.load`": StoreBlock,
    "The transform `{deltas: ...}`, where a number is the `order`": Deltas,
    "The transform `{normalize: ...}`, where a word is `by`": Normalize,
    "`loader`, or `Loader`": LoaderOptions,
}


def main() -> None:
    print(INTRODUCTION, end="")
    for title, model in SECTIONS.items():
        print(f"\n## {title}\n\n| Option | Default | Meaning |\n|---|---|---|")
        for name, field in sorted(model.model_fields.items(), key=lambda item: not item[1].is_required()):
            if field.is_required():
                default = "required"
            elif field.default is None or field.default_factory:
                default = ""
            else:
                default = f"`{json.dumps(field.default)}`".replace('"', "")
            print(f"| `{name}` | {default} | {field.description} |")


if __name__ == "__main__":
    main()
