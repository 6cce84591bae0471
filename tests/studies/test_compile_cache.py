import os
import stat

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from margpl import compile_cache
from margpl.studies import run
from tests.studies import support

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the permissions are POSIX's")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """margpl's own, as when JAX has been given none."""
    usual = jax.config.jax_compilation_cache_dir
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda _: str(tmp_path / "cache"))
    compilation_cache.reset_cache()
    jax.config.update("jax_compilation_cache_dir", None)
    yield tmp_path / "cache"
    compilation_cache.reset_cache()
    jax.config.update("jax_compilation_cache_dir", usual)


def compile_and_run():
    with compile_cache.keeping_compiled_code():
        assert jax.jit(lambda x: 3 * x + 1)(np.ones(7))[0] == 4


def test_a_damaged_entry_is_mended(folder):
    compile_and_run()
    (entry,) = folder.glob("*lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    compile_and_run()
    assert entry.stat().st_size > 100


@pytest.mark.parametrize("exists", [False, True])
def test_it_is_private(folder, exists):
    if exists:
        folder.mkdir(0o755)
    compile_and_run()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700 and any(folder.iterdir())


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize(("mode", "is_anothers"), [(0o770, False), (0o707, False), (0o700, True)])
def test_a_folder_that_others_can_write_is_not_used(folder, monkeypatch, caplog, mode, is_anothers, is_named):
    folder.mkdir()
    folder.chmod(mode)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + is_anothers)
    jax.config.update("jax_compilation_cache_dir", str(folder) if is_named else None)
    compile_and_run()
    assert not any(folder.iterdir()) and "Others can write" in caplog.text


@pytest.mark.parametrize("is_named", [False, True])
def test_the_least_recently_used_go_from_our_own_folder(folder, monkeypatch, is_named):
    folder.mkdir(0o700)
    for name, (used, written) in {
        "old-cache": (2, 2),
        "read-cache": (9, 1),
        "new-cache": (5, 5),
        "mine": (0, 0),
    }.items():
        (folder / name).write_bytes(bytes(100))
        os.utime(folder / name, (used, written))
    monkeypatch.setattr(compile_cache, "MOST_BYTES", 250)
    jax.config.update("jax_compilation_cache_dir", str(folder) if is_named else None)
    with compile_cache.keeping_compiled_code():
        pass
    assert {path.name for path in folder.iterdir()} == {
        "read-cache",
        "new-cache",
        "mine",
        *["old-cache"] * is_named,
    }


def test_run_study_uses_it_and_leaves_jax_as_it_was(folder, monkeypatch):
    monkeypatch.setattr(run, "solve", lambda *_: jax.jit(lambda x: 5 * x)(np.ones(7)))
    before = dict(jax.config.values)
    support.run()
    assert jax.config.values == before and len(list(folder.glob("*lambda*-cache"))) == 1
    jax.jit(lambda x: 7 * x)(np.ones(7))
    assert len(list(folder.glob("*lambda*-cache"))) == 1
