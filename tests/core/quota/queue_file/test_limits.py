"""User and group limits."""

from moorage_core.model import Application
from moorage_core.quota.queue_file.limits import Limits
from tests.core.quota.queue_file.trees import tree

CORE = (("cpu", 1000),)


class Books:
    def __init__(self, lab="", top=""):
        self.limits = Limits()
        self.root = self.configure(lab, top)

    def configure(self, lab="", top=""):
        _, root = tree(f"{{name: Lab, limits: [{lab}]}}, {{name: shop}}", f"limits: [{top}]")
        self.limits.configure(root)
        return root

    def fill(self, user, *groups, queue="lab", most=10):
        """Starts an application, and takes cores one at a time until a limit refuses."""
        account = self.limits.account(Application(user, self.root.children[queue], user, groups))
        while account.used.get("cpu", 0) < most * 1000:
            if account.refuses(CORE, starting=not account.running):
                break
            account.post(CORE, 1)
            account.set_running(True)
        assert self.limits.check() == []
        return account

    def cores(self, *who, **options):
        return self.fill(*who, **options).used.get("cpu", 0) // 1000


def cap(whom, cores):
    return f"{{{whom}, maxresources: {{cpu: {cores}}}}},"


def test_a_limit_holds_on_a_queue_with_a_capital_letter():
    blocker = Books(cap("users: [mia]", 3)).fill("mia").refuses(CORE, starting=False)
    assert (blocker.queue, blocker.detail, blocker.used) == ("root.lab", "user mia", 3000)


def test_each_user_gets_the_wildcards_limit_but_other_groups_share_theirs():
    users = Books(cap("users: [mia]", 5) + cap("users: ['*']", 2))
    assert [users.cores(name) for name in ("mia", "mia", "raj", "kim")] == [5, 0, 2, 2]
    groups = Books(cap("groups: [ml]", 5) + cap("groups: ['*']", 2))
    assert [groups.cores("mia", name) for name in ("ml", "ml", "web", "ops")] == [5, 0, 2, 0]
    assert groups.cores("loner") == 10


def test_the_group_is_the_first_in_the_file_nearest_the_leaf():
    books = Books(cap("groups: [ml]", 2) + cap("groups: [web]", 3), top=cap("groups: [ops]", 1))
    assert books.fill("mia", "ops", "web", "ml").group == "ml"
    assert books.fill("mia", "ops", "web", queue="shop").group == "ops"


def test_a_limit_above_counts_every_queue_below():
    books = Books(top="{users: [mia], maxapplications: 1}")
    first = books.fill("mia")
    assert books.cores("mia", queue="shop") == 0
    first.set_running(False)
    assert books.cores("mia", queue="shop") == 10


def test_usage_from_before_a_limit_was_set_counts_against_it():
    books = Books()
    books.fill("mia", "ml", most=3)
    books.configure(cap("groups: [ml]", 4))
    assert books.cores("raj", "ml") == 1


def test_closing_an_account_gives_back_all_that_it_held():
    books = Books(cap("users: ['*']", 4))
    books.fill("mia", most=1)
    books.limits.close(books.fill("mia"))
    assert books.cores("mia") == 3


def test_the_check_finds_a_total_that_has_drifted():
    books = Books(cap("users: [mia]", 4))
    account = books.fill("mia")
    account.trackers[0].running += 1
    assert books.limits.check()
