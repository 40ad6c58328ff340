"""A fault of ptxas as data, and what follows from it for one release and one architecture."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ptxrw.findings import Severity
from ptxrw.isa.legality.minimum_versions import Architecture
from ptxrw.rewrite.passes import Diagnosis, ModuleSubject
from ptxrw.toolchain.release import Release
from ptxrw.wording import either


@dataclass(frozen=True, kw_only=True)
class KnownFault:
    """A fault of every ptxas release tried from `first_seen` to `last_seen`.

    `sound_before` and `sound_after` are the nearest releases that were tried and do not have it.
    """

    first_seen: str
    last_seen: str
    sound_before: str | None = None
    sound_after: str | None = None
    targets: tuple[int, ...] = ()  # with none, every one that has the instructions
    report: str | None = None

    def concerns(self, subject: ModuleSubject) -> bool:
        """Returns whether the release in use may have the fault, on a GPU that the module is assembled for."""
        if (release := subject.options.ptxas_release) is None or not self._concerns_architecture(subject):
            return False
        if self.sound_before and release.series <= Release.parse(self.sound_before).series:
            return False
        if self.sound_after is None:
            return True
        sound = Release.parse(self.sound_after)
        return release < sound if release.build else release.series < sound.series

    def diagnoses(self, subject: ModuleSubject, diagnosis: Diagnosis) -> Iterator[Diagnosis]:
        """Adds the evidence to a diagnosis. If that does not cover this build, it becomes a note with no fix."""
        if (release := subject.options.ptxas_release) is None or not self.concerns(subject):
            return
        first, last = Release.parse(self.first_seen), Release.parse(self.last_seen)
        seen = f"Seen with ptxas {first}" + ("" if first == last else f" to {last}")
        fixed = f", not with {self.sound_after}" if self.sound_after else ", and no later release is known to be sound"
        message = f"{diagnosis.message} {seen}{fixed}" + (f": {self.report}" if self.report else ".")
        if self.targets and subject.options.ptxas_arch is None:
            message += f" It affects code for {either(f'sm_{number}' for number in self._reachable_targets(subject))}."
        if release.series < first.series or (self.sound_after and release.series > last.series):
            yield replace(
                diagnosis, severity=Severity.NOTE, message=f"{message} ({release} was not tried.)", remedies=()
            )
        else:
            yield replace(diagnosis, message=message)

    def _concerns_architecture(self, subject: ModuleSubject) -> bool:
        if not self.targets:
            return True
        assembled_for = map(Architecture.named, (subject.options.ptxas_arch or "").split(","))
        return any(arch.number in self.targets if arch else self._reachable_targets(subject) for arch in assembled_for)

    def _reachable_targets(self, subject: ModuleSubject) -> list[int]:
        """Returns the affected architectures for which ptxas accepts the module's `.target`."""
        written_for = Architecture.named(subject.program.target) or Architecture(0)
        return [number for number in self.targets if Architecture(number, "a").has_features_of(written_for)]
