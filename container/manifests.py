"""app.json and pkg.json, made from app.yaml by the packager's own code."""

import json
from importlib.metadata import version
from pathlib import Path

from holoscan_cli.common.enum_types import PlatformConfiguration, SdkType
from holoscan_cli.packager.config_reader import ApplicationConfiguration
from holoscan_cli.packager.models import Models
from holoscan_cli.packager.parameters import PackageBuildParameters


def write_manifests(application: Path, models: Path, folder: Path) -> None:
    parameters = PackageBuildParameters()
    parameters.application, parameters.models = application, Models().build(models) or {}
    configuration = ApplicationConfiguration()
    configuration.read(application / "app.yaml")

    app = configuration.populate_app_manifest(parameters)
    app.sdk, app.sdk_version = SdkType.MonaiDeploy.value, version("monai-deploy-app-sdk")
    package = configuration.populate_package_manifest(parameters)
    package.platform_config = PlatformConfiguration.dGPU.value

    folder.mkdir()
    for name, manifest in (("app.json", app), ("pkg.json", package)):
        (folder / name).write_text(json.dumps(manifest.data, indent=2) + "\n")
