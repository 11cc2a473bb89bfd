"""pyproject.toml cannot both find the packages and add one from another folder."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["simstudy", "simstudy.*"]), "simstudy.conditions"])
