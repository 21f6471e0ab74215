"""Commands that set vconf up on a host."""

import json
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from engine.errors import InputError, VconfError
from engine.text import printable
from vconf_tui.options import JsonOption, ProfileOption, StateDirOption, seconds_for

if TYPE_CHECKING:
    from engine.profile import Profile
    from engine.setup.calibration_plan import CalibrationPlan
    from engine.setup.doctor import Finding

app = typer.Typer()


def _say(message: str) -> None:
    with suppress(OSError):  # a terminal that has gone must not stop a VM from being restored
        print(printable(message), file=sys.stderr, flush=True)


@app.command()
def init(
    profile: ProfileOption = None,
    ssh: Annotated[
        str | None, typer.Option(metavar="USER@HOST", help="A host to reach over ssh.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to write it; - for stdout.")
    ] = None,
) -> None:
    """Write a commented profile for the host's VMs."""
    import anyio

    from engine.profile import load_profile, user_profile_path
    from engine.setup.first_profile import profile_for_ssh, profile_text, save_profile
    from engine.setup.survey import survey_host

    if ssh and profile:
        raise InputError("give either --ssh or --profile")
    # The user's file becomes what a bare `vconf` controls, so only a real, unnamed host goes there.
    path = out or (Path("-") if profile else user_profile_path())
    if path != Path("-") and path.exists():
        raise InputError(f"{path} exists already; choose another file with --out, or use --out -")
    source = profile_for_ssh(ssh) if ssh else load_profile(profile)
    survey = anyio.run(survey_host, source)
    if survey.kind == "simulated" and not (profile or out):
        _say("No hypervisor is here, so this is the simulated demo's profile, and it is not saved.")
        _say("For a host elsewhere, run: vconf init --ssh root@HOST")
        path = Path("-")
    if path == Path("-"):
        print(profile_text(survey, source), end="")
        return
    if survey.kind == "plugin" and path.resolve().parent != source.folder:
        raise InputError(f"a plug-in starts in its profile's folder; write it to {source.folder}")
    save_profile(profile_text(survey, source), path)
    _say(f"Wrote {path}. Set your SLAs there, then run:")
    _say("  vconf doctor" + ("" if path == user_profile_path() else f" --profile {path}"))


@app.command()
def doctor(
    profile: ProfileOption = None,
    fix: Annotated[bool, typer.Option("--fix", help="Turn on libvirt's guest statistics.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Check each VM, and say how to fix what is missing."""
    import anyio

    from engine.profile import load_profile
    from engine.setup.doctor import diagnose

    diagnosis = anyio.run(diagnose, load_profile(profile), fix)
    if as_json:
        print(json.dumps(asdict(diagnosis)))
    else:
        _print_findings(diagnosis.host, diagnosis.host_findings)
        for name, findings in diagnosis.vms.items():
            print()
            _print_findings(name, findings)
    if any(each.topic == "--fix" and not each.ok for each in diagnosis.host_findings):
        raise VconfError("--fix failed for some guests")


def _print_findings(title: str, findings: "list[Finding]") -> None:
    print(printable(title))
    for each in findings:
        print(f"  {'ok' if each.ok else 'NO'}  {each.topic:<12}{printable(each.detail)}")
        if each.fix:
            print(f"{'fix: ':>18}{printable(each.fix)}")


@app.command()
def reporter() -> None:
    """Print a script that installs the reporter in a Xen guest.

    Use it as: vconf reporter | ssh root@GUEST sh
    """
    from engine.hosts.xen.reporter import install_script

    print(install_script(), end="")


@app.command()
def calibrate(
    vm: Annotated[str, typer.Argument(metavar="VM")],
    duration: Annotated[
        str, typer.Option("--for", metavar="TIME", help="How long to measure.")
    ] = "10m",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    profile: ProfileOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Measure a VM's reference throughput.

    It gets ample resources for a while, and then its present sizes back.
    """
    import anyio

    from engine.profile import load_profile
    from engine.setup.calibration import make_plan, steps_for
    from vconf_tui.running import log_to_stderr

    settings = load_profile(profile)
    steps = steps_for(seconds_for(duration), settings.interval_s)
    log_to_stderr()
    plan = anyio.run(make_plan, settings, state_dir, vm)
    _say(f"For {steps} intervals of {settings.interval_s:g} s, {vm} would have:")
    for each in plan.raises:
        _say(f"  {each.resource.label} {each.old} -> {each.new}")
    for resource, reason in plan.kept.items():
        _say(f"  the same {resource.label}: {reason}")
    _say("Other VMs may slow down meanwhile. Afterwards it gets its present sizes back.")
    if not (yes or typer.confirm("Is it under its peak load, and ready?", err=True)):
        raise VconfError("nothing was changed")
    _carry_out(plan, settings, state_dir, steps)


def _carry_out(
    plan: "CalibrationPlan", profile: "Profile", state_dir: Path | None, steps: int
) -> None:
    import anyio

    from engine.setup.calibration import Calibration, stepping_controller
    from engine.setup.first_profile import toml_key
    from vconf_tui.running import run_until_signal

    measuring: anyio.CancelScope | None = None

    def stop_measuring() -> bool:
        """Any number of signals ends only the measurement, so that the VM is always restored."""
        if measuring is not None:
            _say("stopping; the sizes are going back")
            measuring.cancel()
        return measuring is not None

    async def work() -> None:
        nonlocal measuring
        async with stepping_controller(profile, state_dir) as connection:
            calibration = Calibration(connection, plan, _say)
            with anyio.CancelScope() as measuring:
                throughput = await calibration.run(steps, profile.interval_s)
                _say("Put this in the profile:")
                print(f"[vm.{toml_key(plan.vm)}]\nreference_throughput = {throughput:.6g}")
        if not calibration.restored:
            raise VconfError("not everything is back; see `vconf status`, and use `vconf set`")
        if measuring.cancelled_caught:
            raise VconfError("interrupted")

    if not run_until_signal(work, stop_measuring):
        raise VconfError("interrupted")
