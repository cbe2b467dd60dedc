"""A study's privacy guarantee in words, for its report and its model card."""

from fedward_core.settings import PrivacySettings

_BUT_THE_COORDINATOR = (
    "everyone but the coordinator. It knows the noise, and encryption keeps it from the model: "
    "do not give it the model, or the model's answers"
)


def guarantee(privacy: PrivacySettings, epsilon: float | None, delta: float | None) -> list[str]:
    """`epsilon` and `delta` are what was spent; None if patient privacy was off."""
    if epsilon is None:
        sentences = [
            "Patient privacy was off. No (ε, δ) limits what the model or its answers reveal about a patient."
        ]
    else:
        who = (
            "The coordinator added the training noise, so it holds against " + _BUT_THE_COORDINATOR
            if privacy.noise == "coordinator"
            else "Each site added its own noise, so it holds against everyone, even if all other parties collude"
        )
        sentences = [
            f"Each patient has differential privacy with ε = {epsilon:.3g} and δ = {delta:g}. {who}.",
            "A patient is one patient id at one site, or one image where the data names no patient. "
            "A person seen at two sites counts at each. The sizes that sites declared are not covered.",
        ]
    if level := privacy.site_level:
        sentences.append(
            f"In this study each site's updates as a whole have ε = {level.epsilon:g} and δ = {level.delta:g}, "
            f"against {_BUT_THE_COORDINATOR}."
        )
    return sentences
