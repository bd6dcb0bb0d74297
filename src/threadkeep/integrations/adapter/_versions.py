"""Checks that a framework is installed, at a version that its adapter was written for."""

from importlib.metadata import PackageNotFoundError, version

from packaging.requirements import Requirement

from threadkeep._errors import MissingExtraError, missing_extra
from threadkeep._install import install_command


def require_framework(extra: str, *requirements: str) -> None:
    """Raise MissingExtraError unless requirements such as "langgraph>=1.3,<2" are installed."""
    for requirement in map(Requirement, requirements):
        try:
            installed = version(requirement.name)
        except PackageNotFoundError:
            raise missing_extra(extra, f"The {extra} integration") from None
        if not requirement.specifier.contains(installed, prereleases=True):
            supported = ",".join(sorted(map(str, requirement.specifier), reverse=True))
            raise MissingExtraError(
                f"{requirement.name} {installed} is not supported: threadkeep works with "
                f"{supported}. Run: {install_command(requirement.name + supported)}"
            )
