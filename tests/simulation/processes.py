"""The real machines and the real link, driven as in a real process, with simulated I/O.

Each `carry_out` stands for that of the role's `process.py`. None of them decides anything.
"""

from msgspec.structs import replace

from pdtrain.core.host.clock import AwakeClock
from pdtrain.core.progress import Position, Progress
from pdtrain.master import events as master
from pdtrain.master.machine.master import TICK_SECONDS, Master
from pdtrain.node import link
from pdtrain.node.machine import Driver, Log, OrdersReceived, Publish, Started, Tick
from pdtrain.protocol import messages
from pdtrain.pserver import events as pserver
from pdtrain.pserver.machine import Pserver
from pdtrain.recipe.load import from_tree
from pdtrain.telemetry.identity import Identity
from pdtrain.telemetry.vitals import Vitals
from pdtrain.trainer import events as trainer
from pdtrain.trainer.machine import Trainer
from tests.simulation import toy

VITALS = Vitals()


class Killed(Exception):
    """Unwinds a process that dies between two instructions."""


class Process:
    def __init__(self, world, role, index):
        self.world, self.is_alive, self.frozen_until = world, True, 0.0
        self.dies_after = None  # this many more instructions
        self.address = f"{role}-{index}#{next(world.pids)}"
        self.identity = Identity(
            role=role,
            index=index,
            incarnation=self.address,
            started=world.now,
            host="",
            machine="",
            pid=0,
            cores=1,
        )
        self.awake_clock = AwakeClock(lambda: world.now)

    def drive(self, machine, carry_out, clock):
        def unless_killed(instruction):
            if self.dies_after is not None:
                self.dies_after -= 1
                if self.dies_after < 0:
                    raise Killed
            match instruction:
                case messages.Exit():
                    self.leave()
                    raise Killed
                case Log():
                    return None
            return carry_out(instruction)

        return Driver(machine, unless_killed, clock).dispatch

    def leave(self):
        pass

    def tick_every(self, seconds):
        self.world.later(seconds, self, lambda: self.tick_every(seconds))
        self.tick()


class MasterProcess(Process):
    def __init__(self, world):
        super().__init__(world, "master", 0)
        disk = world.disk
        self.version = disk.version
        self.machine = Master(world.spec, "", disk.recipe, disk.record, self.identity, "job")
        self.dispatch = self.drive(self.machine, self.carry_out, self.awake_clock.now)

    @property
    def save(self):
        return self.machine.state.generation.save

    def start(self):
        self.dispatch(Started())
        self.tick_every(TICK_SECONDS)

    def tick(self):
        self.dispatch(Tick(self.world.now))

    def receive(self, sender, message, _):
        is_heartbeat = isinstance(message, messages.Heartbeat)
        kind = master.HeartbeatReceived if is_heartbeat else master.CommandReceived
        self.dispatch(kind(sender.encode(), message))
        self.tick()

    def see_connection_close(self, address):
        self.dispatch(master.ConnectionClosed(address.encode()))
        self.tick()

    def carry_out(self, instruction):
        world, disk = self.world, self.world.disk
        match instruction:
            case master.SendMessage(peer, message):
                disk.check_is_durable(message)
                world.send(self, peer.decode(), message)
            case master.WriteRecord() | master.WriteRecipe() | master.CheckLeadership() if (
                self.version != disk.version
            ):
                world.fired["fenced master"] += 1
                raise Killed
            case master.WriteRecord(record):
                self.version = disk.write_record(record)
            case master.WriteRecipe(recipe):
                disk.recipe = recipe
            case master.CheckChain(number):
                return master.ChainChecked(number, disk.missing_from_chain(number))
            case master.WriteManifest(manifest):
                if manifest.kind == "delta" and (
                    missing := disk.missing_from_chain(manifest.parent)
                ):
                    return master.ManifestWriteFailed(missing)
                if world.save_fails(manifest.reason):
                    return master.ManifestWriteFailed("disk full")
                disk.write_manifest(manifest)
                return master.ManifestWritten(manifest)
            case master.RemoveCheckpoint(number):
                disk.remove(number)
            case master.RemoveUncommitted(catalog):
                for number in set(range(1, catalog.issued + 1)) - catalog.entries.keys():
                    disk.remove(number)
            case master.FollowLog():
                world.follow(self, instruction)
            case master.Announce():
                disk.master_address = self.address
            case master.WriteResult(record):
                disk.result = record.ending
        return None


class LinkedProcess(Process):
    """A pserver or a trainer, with its link to the master."""

    def __init__(self, world, role, index):
        super().__init__(world, role, index)
        self.link = link.Link(self.identity, "job", self.address, world.recipe.cluster)
        self.dispatch_to_link = self.drive(self.link, self.carry_out_for_link, self.awake_clock.now)
        self.published, self.master_address, self.wake_number = Publish(), None, 0
        self.next_read_fails = None

    def read_failure(self):
        failure, self.next_read_fails = self.next_read_fails, None
        self.world.fired[failure and failure.reason] += 1
        return failure

    def publish(self, published):
        self.published = published
        if published.is_urgent:
            self.wake_link_in(0.0, is_urgent=True)

    def leave(self):
        self.dispatch_to_link(link.LinkWoken(self.published, is_leaving=True))

    def wake_link_in(self, seconds, is_urgent=False):
        """Of several waits, only the last one counts."""
        self.wake_number = number = self.wake_number + 1
        self.world.later(seconds, self, lambda: self.wake_link(number, is_urgent))

    def wake_link(self, number, is_urgent):
        if number == self.wake_number:
            self.dispatch_to_link(link.LinkWoken(self.published, is_urgent))
            if number == self.wake_number:
                # The real link looks for a master more often, which would only cost time here.
                self.wake_link_in(max(0.03, self.link.timeout(self.awake_clock.now())))

    def receive(self, sender, message, arrays):
        if not isinstance(message, messages.Orders):
            self.receive_from_peer(sender, message, arrays)
        elif sender == self.master_address:  # it has closed its socket to any other
            self.dispatch_to_link(OrdersReceived(message))

    def carry_out_for_link(self, instruction):
        match instruction:
            case link.SendHeartbeat(heartbeat, with_vitals):
                heartbeat = replace(heartbeat, vitals=VITALS if with_vitals else None)
                self.world.send(self, self.master_address, heartbeat)
            case link.DeliverOrders(orders):
                self.world.later(0.0, self, lambda: self.take(OrdersReceived(orders)))
            case link.LookUpMaster():
                self.master_address = self.world.disk.master_address
                return link.MasterLookedUp(self.master_address, self.world.disk.result)
        return None


class PserverProcess(LinkedProcess):
    def __init__(self, world, index):
        super().__init__(world, "pserver", index)
        self.machine = Pserver()
        self.take = self.drive(self.machine, self.carry_out, lambda: world.now)

    def start(self):
        self.take(Tick())

    def receive_from_peer(self, sender, request, arrays):
        self.take(pserver.RequestReceived(sender.encode(), request, arrays))

    def carry_out(self, instruction):
        world = self.world
        match instruction:
            case pserver.SendAnswer(peer, answer, arrays):
                world.send(self, peer.decode(), answer, arrays)
            case Publish():
                self.publish(instruction)
            case pserver.LoadShard():
                return self.load(instruction)
            case pserver.WriteSnapshot() if "pserver" not in world.hangs:
                world.later(world.random.uniform(0, 0.1), self, lambda: self.write(instruction))
            case pserver.AwaitWriter() if not self.machine.steps.shard.open_snapshot.is_full:
                world.fired["ageing waits for a save"] += 1
            case pserver.AwaitWriter():
                world.fired["full snapshot"] += 1
            case pserver.RejectRequest(fault):
                raise AssertionError(fault)
        return None

    def load(self, load):
        world, disk = self.world, self.world.disk
        if load.head is not None and not disk.is_whole(load.head):
            # Only stale orders can name one that has been rotated away.
            assert load.generation < disk.record.generation or load.head in disk.removed_by_hand
            world.fired["damaged head"] += load.head in disk.removed_by_hand
            return pserver.HeadIsCorrupt("it is gone")
        if failure := self.read_failure():
            return pserver.LoadFailed(failure)
        recipe = from_tree(load.recipe)
        owned = toy.owned_by(self.identity.index, recipe.cluster.pservers)
        rows = {key: row for key, row in disk.rows(load.head).items() if key in owned}
        position = Position((Progress(),) * recipe.lanes)
        if load.head is not None:
            position = disk.manifests[load.head].position
        is_scoring = recipe.data.follow and self.identity.index == 0
        tally = toy.StreamTally(position.progressive) if is_scoring else None
        # Loading takes a while, in which it does nothing else.
        self.frozen_until = max(self.frozen_until, world.now + world.random.uniform(0, 0.05))
        shard = toy.Shard(rows, self.identity.index)
        return pserver.ShardLoaded(shard, position.lanes, recipe.train, tally)

    def write(self, write):
        save = self.world.master.save
        if save and save.number == write.number and self.world.save_fails(save.reason):
            write.snapshot.is_written = True
            result = messages.SaveResult(write.number, error="disk full")
        else:
            result = write.snapshot.write(write.number, self.world.disk)
        self.take(pserver.SnapshotWritten(result))


class TrainerProcess(LinkedProcess):
    def __init__(self, world, index):
        super().__init__(world, "trainer", index)
        self.machine = Trainer(world.spec.plan.tasks, world.disk.recipe)
        self.dispatch = self.drive(self.machine, self.carry_out, lambda: world.now)
        self.pservers = ()

    def start(self):
        self.dispatch(Started())
        self.tick_every(0.25)

    def tick(self):
        self.dispatch(Tick())

    def take(self, event):
        self.dispatch(event)
        if self.world.random.random() < 0.8:  # or else the next event has already arrived
            self.tick()
        else:
            self.world.later(0.005, self, self.tick)

    def receive_from_peer(self, sender, answer, arrays):
        if sender in self.pservers:
            self.take(trainer.AnswerReceived(self.pservers.index(sender), answer, arrays))

    def carry_out(self, instruction):
        world = self.world
        match instruction:
            case trainer.SendRequest(requests, payloads):
                for number, payload in payloads.items():
                    world.send(self, self.pservers[number], requests[number], payload)
            case Publish():
                self.publish(instruction)
            case trainer.LoadWindow(window) if "trainer" not in world.hangs:
                loaded = trainer.WindowLoaded(window, world.rows_of(window))
                if failure := self.read_failure():
                    loaded = trainer.WindowLoadFailed(window, failure)
                seconds = world.random.uniform(*world.read_seconds)
                world.later(seconds, self, lambda: self.take(loaded))
            case trainer.Connect(addresses):
                self.pservers = addresses
            case trainer.BuildModel(recipe):
                threads = 1 + self.identity.index % 2  # with two, a lane loads ahead
                model = toy.Model(recipe.cluster.pservers, recipe.data.follow, threads)
                return trainer.ModelBuilt(recipe, model)
        return None
