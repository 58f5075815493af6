from payments.core import get_base_url
from payments.models import BasePayment


class Payment(BasePayment):
    def get_success_url(self):
        return f"{get_base_url()}/thanks"

    def get_failure_url(self):
        return f"{get_base_url()}/basket"
