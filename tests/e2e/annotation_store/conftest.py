import pytest

from tests.e2e.annotation_store.project import AnnotatedProject


@pytest.fixture
def project(tmp_path):
    project = AnnotatedProject(tmp_path)
    project.plan_run()
    return project
