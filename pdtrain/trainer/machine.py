"""The trainer's decisions: its generation, its lanes and its eval tasks. `lane.py` has the loop."""

from pdtrain.core.errors import PdtrainError
from pdtrain.node.failure import Failure
from pdtrain.node.machine import Log, OrdersReceived, Publish, Started, Tick
from pdtrain.protocol.messages import Exit, Orders, TrainerOrders, TrainerState
from pdtrain.recipe.load import from_tree
from pdtrain.recipe.schema import Recipe
from pdtrain.telemetry.vitals import Wait
from pdtrain.trainer.context import GenerationContext, WindowLoader
from pdtrain.trainer.evaluator import Evaluator
from pdtrain.trainer.events import (
    AnswerReceived,
    BuildFailed,
    BuildModel,
    Connect,
    ModelBuilt,
    SendFailed,
    ShareCores,
    TrainerEvent,
    TrainerInstruction,
    WindowLoaded,
    WindowLoadFailed,
)
from pdtrain.trainer.lane import Lane
from pdtrain.trainer.lane_tasks import LaneTasks
from pdtrain.trainer.requests import PendingRequests, Resumable

_NO_WORK = TrainerOrders(pservers=(), epoch=0)


class Trainer:
    """The machine that trains the lanes which are leased to it, and scores eval tasks."""

    def __init__(self, tasks: int, recipe: Recipe) -> None:
        """An epoch has `tasks` tasks."""
        self._instructions: list[TrainerInstruction] = []
        self.requests = PendingRequests(self._instructions.append)
        self._tasks, self._recipe = tasks, recipe
        self._generation = 0  # before the first orders
        self._orders = _NO_WORK
        self._trainers_on_host = 1
        self._built: ModelBuilt | None = None
        self._context: GenerationContext | None = None  # while it is connected to the pservers
        self._lanes: dict[int, Lane] = {}
        self._evaluator: Evaluator | None = None
        self._eval_results: dict[int, bytes] = {}  # until the master's orders no longer list them
        self._failure: Failure | None = None  # it then does nothing more in this generation
        self._published: Publish | None = None
        self._needs_grant_since: float | None = None

    def handle(self, event: TrainerEvent, now: float) -> list[TrainerInstruction]:
        try:
            self._handle(event, now)
        except PdtrainError as error:
            self._fail(Failure.of(error))
        instructions = self._instructions.copy()
        self._instructions.clear()
        return instructions

    def check_invariants(self) -> None:
        leases = {order.lane: order.lease for order in self._orders.lanes if self._context}
        assert {lane.number: lane.lease for lane in self._lanes.values()} == leases
        assert not (self._failure and self._context), "it works on after a failure"
        assert self._eval_results.keys() <= set(self._orders.eval_tasks)
        senders = [pending.sender for pending in self.requests.by_ticket.values()]
        assert len(set(senders)) == len(senders), "a loop has two requests under way"
        assert set(senders) <= {loop for _, loop in self._loops()}, "a request has no sender"

    @property
    def is_loading(self) -> bool:
        for windows, _ in self._loops():  # noqa: SIM110 (it runs at every step)
            if windows.is_loading:
                return True
        return False

    @property
    def is_evaluating(self) -> bool:
        return self._evaluator is not None

    def wait(self, now: float) -> Wait | None:
        """Say what it waits for. Any thread may call this."""
        if wait := self.requests.wait(now):
            return wait
        if (since := self._needs_grant_since) is not None:
            return Wait("a task from the master", now - since)
        return None

    def _handle(self, event: TrainerEvent, now: float) -> None:
        match event:
            case AnswerReceived():
                self.requests.receive(event)
            case Tick():
                self._tick(now)
            case WindowLoaded(loaded, rows):
                self._needs_grant_since = None
                for windows, loop in self._loops():
                    if windows.awaits(loaded):
                        windows.accept(loaded, rows)
                        self.requests.resume(loop)
            case WindowLoadFailed(failed, failure):
                if any(windows.awaits(failed) for windows, _ in self._loops()):
                    self._fail(failure)
            case OrdersReceived(Orders(desired=Exit() as exit)):
                self._instructions.append(exit)
            case OrdersReceived(orders):
                self._obey(orders)
            case Started():  # before the first heartbeat with a state, so that no lane waits for it
                self._instructions.append(BuildModel(self._recipe))
            case ModelBuilt():
                self._built = event
                self._follow_orders()
            case BuildFailed(failure) | SendFailed(failure):
                self._fail(failure)

    def _tick(self, now: float) -> None:
        if self._evaluator or len(self._eval_results) < len(self._orders.eval_tasks):
            self._evaluate()
        self.requests.resend_overdue(now)
        waits_for_grant = False
        for lane in self._lanes.values():
            lane.reader.read_ahead()
            waits_for_grant |= lane.reader.waits_for_grant
        if not waits_for_grant:
            self._needs_grant_since = None
        elif self._needs_grant_since is None:
            self._needs_grant_since = now
        self._publish()

    def _obey(self, orders: Orders) -> None:
        if orders.generation != self._generation and orders.recipe is not None:
            if self._failure and not self._generation:
                return  # it could not start, which no rollback mends
            self._stand_by()
            self._generation, self._failure = orders.generation, None
            self._recipe = from_tree(orders.recipe)
        is_current = orders.generation == self._generation and not self._failure
        if is_current and isinstance(orders.desired, TrainerOrders):
            still_wanted = (
                orders.desired.eval_tasks if orders.desired.epoch == self._orders.epoch else ()
            )
            self._keep_eval_tasks(still_wanted)
            self._orders = orders.desired
            if (trainers := self._orders.trainers_on_host) != self._trainers_on_host:
                self._trainers_on_host = trainers
                self._instructions.append(ShareCores(trainers))
            self._follow_orders()
        else:
            self._stand_by()

    def _follow_orders(self) -> None:
        """Start, stop and update lanes, once there is a model for the generation's recipe."""
        if self._orders is _NO_WORK:
            return
        if (context := self._context) is None:
            if self._built is None or self._built.recipe != self._recipe:
                self._built = None
                self._instructions.append(BuildModel(self._recipe))
                return
            context = self._context = self._connect(self._built)
        leased = {order.lane: order for order in self._orders.lanes}
        for number, lane in list(self._lanes.items()):
            if number not in leased or leased[number].lease != lane.lease:
                self._lanes.pop(number).loop.close()
        for number, order in leased.items():
            if number not in self._lanes:
                self._lanes[number] = Lane(context, order, self._orders.epoch)
            lane = self._lanes[number]
            reader = lane.reader
            reader.last_epoch, reader.order, reader.needs_grant = self._orders.epoch, order, None
            self.requests.resume(lane.loop)

    def _connect(self, built: ModelBuilt) -> GenerationContext:
        generation, recipe, emit = self._generation, self._recipe, self._instructions.append
        emit(Log(f"generation {generation}, with {recipe.cluster.pservers} pservers"))
        emit(Connect(self._orders.pservers))
        tasks = LaneTasks(self._tasks, recipe.lanes, fixed=recipe.train.mode == "sync")
        return GenerationContext(generation, recipe, tasks, built.model, self.requests, emit)

    def _evaluate(self) -> None:
        """Keep the tally of the task that is done, and begin the next."""
        if self._evaluator and self._evaluator.tally is not None:
            self._eval_results[self._evaluator.number], self._evaluator = (
                self._evaluator.tally,
                None,
            )
        waiting = [task for task in self._orders.eval_tasks if task not in self._eval_results]
        if waiting and self._context and not self._evaluator:
            self._evaluator = Evaluator(self._context, self._orders.epoch, waiting[0])
            self.requests.resume(self._evaluator.loop)

    def _keep_eval_tasks(self, tasks: tuple[int, ...]) -> None:
        self._eval_results = {
            task: self._eval_results[task] for task in tasks if task in self._eval_results
        }
        if self._evaluator and self._evaluator.number not in tasks:
            self._evaluator.loop.close()
            self._evaluator = None

    def _stand_by(self) -> None:
        self._keep_eval_tasks(())
        while self._lanes:
            self._lanes.popitem()[1].loop.close()
        if self._context:
            self._instructions.append(Connect(()))
        self._orders, self._context = _NO_WORK, None

    def _fail(self, failure: Failure) -> None:
        self._failure = failure
        self._stand_by()
        self._publish()
        self._instructions += failure.exit()

    def _publish(self) -> None:
        wants = {
            number: lane.reader.needs_grant.after
            for number, lane in self._lanes.items()
            if lane.reader.needs_grant
        }
        is_ready = self._built is not None or self._generation > 0
        scored = self._evaluator.windows_scored if self._evaluator else 0
        epoch = 0 if self._recipe.data.follow else self._orders.epoch  # an entry is no news
        state = TrainerState(epoch, wants, self._eval_results.copy(), scored)
        publish = Publish(
            self._generation, state if is_ready else None, self._failure, is_urgent=True
        )
        if publish != self._published:
            self._published = publish
            self._instructions.append(publish)

    def _loops(self) -> list[tuple[WindowLoader, Resumable[None]]]:
        """Return each loop that is under way, with the windows that it reads."""
        loops = [(lane.reader.windows, lane.loop) for lane in self._lanes.values()]
        if self._evaluator:
            loops.append((self._evaluator.windows, self._evaluator.loop))
        return loops
