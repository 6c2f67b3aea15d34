import pytest

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """The command line caches by default, and tests must neither use nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOWER_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: a long sweep, left out unless a -m expression is given, as in `-m slow`")


def pytest_collection_modifyitems(config, items):
    if config.option.markexpr:
        return
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
    items[:] = [item for item in items if not item.get_closest_marker("slow")]
