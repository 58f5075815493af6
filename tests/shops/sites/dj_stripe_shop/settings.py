import logging
import os

import use_tillgate  # noqa: F401

INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "djstripe"]
STRIPE_TEST_SECRET_KEY = os.environ["SECRET_KEY"]
DJSTRIPE_FOREIGN_KEY_TO_FIELD = "id"

# It warns of every deleted customer that it meets. Any other warning fails a test.
logging.getLogger("djstripe.models.base").addFilter(lambda record: "deleted upstream" not in record.getMessage())
