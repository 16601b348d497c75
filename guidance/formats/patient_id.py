"""Tells patients apart without storing who they are."""

import hashlib
import secrets

from guidance.errors import Refusal

SCHEME = "scrypt1"


def normal_id(patient_id: object) -> str | None:
    """Systems differ in the padding and case of one ID. An empty ID identifies nobody."""
    return str(patient_id or "").strip(" \0").casefold() or None


def hash_id(patient_id: str, salt: str | None = None) -> str:
    """A salted hash that carries its salt. IDs are short, so it is a slow one."""
    salt = salt or secrets.token_hex(16)
    digest = hashlib.scrypt((normal_id(patient_id) or "").encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=16)
    return f"{SCHEME}:{salt}:{digest.hex()}"


def matches(patient_hash: str, patient_id: str) -> bool:
    parts = patient_hash.split(":")
    if len(parts) != 3 or parts[0] != SCHEME:
        raise Refusal("the patient's centrelines carry an ID hash of an unknown kind; prepare them again")
    return hash_id(patient_id, parts[1]) == patient_hash
