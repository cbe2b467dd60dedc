"""A study's privacy guarantee in words, for its report and its model card."""

from fedward_core.settings import PrivacySettings

_BUT_THE_COORDINATOR = (
    "everyone but the coordinator. It knows the noise, and encryption keeps it from the model: "
    "do not give it the model, or the model's answers"
)
_WHO = {
    "sites": "Each site added its own noise, so this holds against everyone, even if all other parties collude",
    "coordinator": f"The coordinator added the training noise, so this holds against {_BUT_THE_COORDINATOR}",
    None: "This holds against everyone, unless a coordinator added the noise: then it does not hold against that one",
}


def guarantee(privacy: PrivacySettings | None, epsilon: float | None, delta: float | None) -> list[str]:
    """`epsilon` and `delta` are None if patient privacy was off, and `privacy` if the plan is not at hand."""
    if epsilon is None:
        sentences = [
            "Patient privacy was off. No (ε, δ) limits what the model or its answers reveal about a patient."
        ]
    else:
        sentences = [
            f"Each patient has differential privacy with ε = {epsilon:.3g} and δ = {delta:g}. "
            f"{_WHO[privacy.noise if privacy else None]}.",
            "A patient is one patient id at one site, or one image where the data names no patient. "
            "A person seen at two sites counts at each. The sizes that sites declared are not covered.",
        ]
    if privacy and (level := privacy.site_level):
        sentences.append(
            f"In this study each site's updates as a whole have ε = {level.epsilon:g} and δ = {level.delta:g}, "
            f"against {_BUT_THE_COORDINATOR}."
        )
    return sentences
