"""Hands the version and requirements in settings.ini to setuptools."""

from configparser import ConfigParser
from itertools import chain
from pathlib import Path

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read(Path(__file__).with_name("settings.ini"), encoding="utf-8")
settings = parser["DEFAULT"]
extras = {
    "notebooks": settings["notebook_requirements"].split(),
    "onnx": settings["onnx_requirements"].split(),
    "peft": settings["peft_requirements"].split(),
    "tensorboard": settings["tensorboard_requirements"].split(),
}

setup(
    version=settings["version"],
    description=settings["description"],
    python_requires=f">={settings['min_python']}",
    install_requires=settings["requirements"].split(),
    extras_require=extras | {"dev": [*chain(*extras.values()), *settings["dev_requirements"].split()]},
    # The papers' figures travel inside the wheel, so that reports work outside a checkout.
    packages=[*find_packages(include=["hatedebias", "hatedebias.*"]), "hatedebias.papers"],
    package_dir={"hatedebias.papers": "papers"},
    package_data={
        "hatedebias": ["py.typed", "__init__.pyi"],
        "hatedebias.support": ["page.*"],
        "hatedebias.papers": ["*/published/*.csv"],
    },
    data_files=[("share/hatedebias", ["run.ipynb"])],  # the template for a sweep's notebooks
    include_package_data=False,
)
