"""What has been learnt of the patient, kept apart from any track that may yet turn out to be wrong."""

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.model import state
from guidance.coronary.model.motion import FIELD_MODES, MotionModel
from guidance.coronary.model.rhythm import Rhythm
from guidance.coronary.smoother import Smoother
from guidance.errors import Refusal
from guidance.estimation.gaussian import Gaussian, inverse
from guidance.estimation.window import Transition, Window

FORMAT = 2
MODES_BY_FORMAT = {1: (46, 22, 7, 7, 4, 4, 4), FORMAT: FIELD_MODES}
TRUST_AFTER_S = 0.5
RESTORED_S = 1.5  # of vessels, that a stored model is taken to have seen: about one injection
FORGETTING = 0.05  # the share of the prior's variance that returns between runs: patients shift, and hearts change


class Memory:
    def __init__(self, model: MotionModel) -> None:
        self._model = model
        self._prior = self._learnt = Gaussian(model.mean, model.covariance)
        self._learnt_s = 0.0  # of vessels seen
        self._trusted: Smoother | None = None
        self._windows: dict[tuple[Gaussian, int], Window] = {}

    def trust(self, smoother: Smoother) -> None:
        """Call for each frame in which its track is sure."""
        if smoother.seen_s > TRUST_AFTER_S:
            self._trusted = smoother.copy()

    def consolidate(self) -> None:
        """Call between runs. Until then, a search does not hear what the track that it challenges has concluded."""
        if smoother := self._trusted:
            drift = np.diag(FORGETTING * np.minimum(self._model.covariance.diagonal(), 1.0))
            learnt = Gaussian(smoother.window.shared, inverse(smoother.window.shared_information()) + drift)
            self.assume(learnt, smoother.seen_s)

    def smoother(self, views: int, rhythm: Rhythm, forgetful: bool = False) -> Smoother:
        """For a new track."""
        return Smoother(self.window(views, forgetful).copy(), 0.0 if forgetful else self._learnt_s, rhythm)

    def window(self, views: int, forgetful: bool = False) -> Window:
        """Solved, with no frame. It is shared, so it must not be changed."""
        known = self._prior if forgetful else self._learnt
        if (known, views) not in self._windows:
            self._windows[known, views] = Window(known.mean, known.information, state.size(views), 1)
            self._windows[known, views].solve()
        return self._windows[known, views]

    def arrays(self) -> dict[str, Floats]:
        smoother = self._trusted
        mean = smoother.window.shared if smoother else self._learnt.mean
        information = smoother.window.shared_information() if smoother else self._learnt.information
        return {
            "format": np.array([float(FORMAT)]),
            "tree": self._model.signature,
            "mean": mean,
            "information": information,
        }

    def restore(self, arrays: dict[str, Floats]) -> None:
        model, signature = self._model, self._model.signature
        stored = MODES_BY_FORMAT.get(np.sum(arrays.get("format", 0)), FIELD_MODES)
        own = np.concatenate(
            [start + np.arange(3 * min(modes, model.modes)) for start, modes in zip(model.starts, stored, strict=False)]
        )
        shapes = {name: np.shape(values) for name, values in arrays.items()}
        if shapes != {"format": (1,), "tree": signature.shape, "mean": own.shape, "information": 2 * own.shape} or (
            arrays["format"][0] not in MODES_BY_FORMAT or not np.allclose(arrays["tree"], signature, atol=1e-3)
        ):
            raise Refusal("what was learnt belongs to another patient or another version")
        if not all(np.isfinite(values).all() for values in arrays.values()):
            raise Refusal("what was learnt is damaged: it is not finite")
        try:
            covariance = inverse(arrays["information"])
        except np.linalg.LinAlgError as error:
            raise Refusal(f"what was learnt is damaged: {error}") from None
        # Modes that an older format lacks keep their prior, given those that it has.
        stored_modes = np.eye(len(model.mean))[own]
        self.assume(self._prior.with_marginal(stored_modes, Gaussian(arrays["mean"], covariance)), RESTORED_S)

    def revise(self, change: Transition) -> None:
        """Passes what earlier runs have taught through a transition."""
        trusted, known, matrix = self._trusted, self._learnt, change.matrix
        covariance = matrix @ known.covariance @ matrix.T + change.noise
        self.assume(Gaussian(matrix @ known.mean + change.offset, covariance), self._learnt_s)
        self._trusted = trusted

    def assume(self, learnt: Gaussian, learnt_s: float) -> None:
        self._learnt, self._learnt_s, self._trusted, self._windows = learnt, learnt_s, None, {}
