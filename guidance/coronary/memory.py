"""What has been learnt of the patient, kept apart from any lock that may yet turn out to be wrong."""

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.model.motion import MotionModel
from guidance.coronary.smoother import new_window
from guidance.errors import Refusal
from guidance.estimation.window import Window

FORMAT = 1
TRUST_EVERY_S = 0.5
FORGETTING = 0.05  # the share of the prior's variance that returns between runs: patients shift, and hearts change


class Memory:
    def __init__(self, model: MotionModel) -> None:
        self._model = model
        self.innocent = self._learnt = new_window(model.mean, model.information)
        self._trusted: Window | None = None
        self._sure_s = 0.0

    def trust(self, window: Window, step_s: float) -> None:
        """Call for each frame of a sure lock."""
        self._sure_s += step_s
        if self._sure_s >= TRUST_EVERY_S:
            self._trusted, self._sure_s = window.past(), 0.0

    def distrust(self) -> None:
        """Call for a new lock, which has yet to prove itself."""
        self._sure_s = 0.0

    def learnt(self) -> Window:
        """A solved, empty window for a search to start from."""
        if self._trusted:
            self._learnt, self._trusted = self._trusted, None
            drifting = np.flatnonzero(self._model.drift_variance > 0.05)
            self._learnt.loosen(drifting, FORGETTING * self._model.drift_variance[drifting])
            self._learnt.solve()
        return self._learnt

    def arrays(self) -> dict[str, Floats]:
        window = (self._trusted or self._learnt).past()
        window.solve()
        information = window.shared_information()
        return {
            "format": np.array([float(FORMAT)]),
            "tree": self._model.signature,
            "mean": window.shared,
            "information": information,
        }

    def restore(self, arrays: dict[str, Floats]) -> None:
        size, signature = len(self._model.mean), self._model.signature
        shapes = {name: np.shape(values) for name, values in arrays.items()}
        if shapes != {"format": (1,), "tree": signature.shape, "mean": (size,), "information": (size, size)} or (
            arrays["format"][0] != FORMAT or not np.allclose(arrays["tree"], signature, atol=1e-3)
        ):
            raise Refusal("what was learnt belongs to another patient or another version")
        if not all(np.isfinite(values).all() for values in arrays.values()):
            raise Refusal("what was learnt is damaged: it is not finite")
        try:
            self._learnt, self._trusted = new_window(arrays["mean"], arrays["information"]), None
        except np.linalg.LinAlgError as error:
            raise Refusal(f"what was learnt is damaged: {error}") from None
