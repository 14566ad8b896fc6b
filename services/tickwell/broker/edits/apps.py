"""Writes of apps."""

import hashlib

from google.protobuf.field_mask_pb2 import FieldMask

from tickwell.broker.draft import Draft
from tickwell.broker.edits import masks, references, rights, shared
from tickwell.broker.edits.shared import Action
from tickwell.internal.v1.stored_pb2 import StoredApp
from tickwell.model.errors import FailedPrecondition
from tickwell.model.validate import check_app
from tickwell.rpc.access import Caller
from tickwell.store import keys
from tickwell.v1.app_pb2 import App

ADMIN_FIELDS = ("allow", "max_running", "max_jobs", "jobs_per_sub_app", "auto_scale")


def etag(stored: StoredApp) -> str:
    return hashlib.blake2b(stored.SerializeToString(deterministic=True), digest_size=8).hexdigest()


def put_app(draft: Draft, app: App, caller: Caller) -> Action:
    """Replaces an app whole. Admin-only fields that another caller leaves out keep their values."""
    old = draft.app(app.name)
    if old is not None and not rights.is_admin(caller):
        kept = _admin_fields(old.app).keys() - _admin_fields(app).keys()
        app = masks.merge(app, old.app, FieldMask(paths=["name", *kept]))
    return _save(draft, old, app, caller)


def update_app(draft: Draft, patch: App, mask: FieldMask, caller: Caller) -> StoredApp:
    old = draft.app(patch.name)
    masks.check_etag(patch.etag, etag(old) if old else "", f"app {patch.name}")
    app = masks.merge(old.app if old else App(name=patch.name), patch, mask)
    check_app(app)
    _save(draft, old, app, caller)
    return draft.app(app.name) or StoredApp()


def check_delete(draft: Draft, name: str) -> None:
    old = draft.app(name)
    if old is None and not draft.jobs_in(name) and keys.APPS + name not in draft.catalog.unreadable:
        raise shared.not_found(keys.APPS, name)
    for key in references.named_by_flows(draft):
        if key.startswith(f"{keys.JOBS}{name}/") and draft.encoded_job(key.removeprefix(keys.JOBS)):
            references.require_unnamed(draft, keys.JOBS, key.removeprefix(keys.JOBS), "name")


def delete_app(draft: Draft, name: str) -> None:
    check_delete(draft, name)
    if count := draft.jobs_in(name):
        raise FailedPrecondition(
            f"app {name} has {count:,} job{'s' * (count > 1)}; delete them first, or with the app by --force",
            reason="APP_NOT_EMPTY",
            field="force",
        )
    draft.delete(keys.APPS + name)


def _save(draft: Draft, old: StoredApp | None, app: App, caller: Caller) -> Action:
    before = old or StoredApp()
    had, has = _admin_fields(before.app), _admin_fields(app)
    for name in ADMIN_FIELDS:
        if had.get(name) != has.get(name):
            rights.require_admin(caller, f"change {name} of app {app.name}", name)
    rights.require_placement(caller, before.app, app, draft.catalog.jobs.apps.get(app.name))
    references.require_channels(draft, app.alerts.notify, "alerts.notify")
    stored = StoredApp()
    stored.CopyFrom(before)
    stored.app.CopyFrom(app)
    if (app.timezone or "UTC") != (before.app.timezone or "UTC"):
        stored.earlier_timezone, stored.earlier_timezone_at = before.app.timezone, before.timezone_at
        stored.timezone_at = draft.now
    return shared.put(draft, keys.APPS, app.name, stored)


def _admin_fields(app: App) -> dict[str, object]:
    return {field.name: value for field, value in app.ListFields() if field.name in ADMIN_FIELDS}
