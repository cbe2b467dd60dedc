// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {Rewards} from "./Rewards.sol";
import {Spending} from "./Spending.sol";

/// @title Updates, global models and their attestations (Stephanie et al., Algorithm 4)
/// @notice A group has one line of models. Each is final once most of the group's training sites attest it,
/// and nothing is built on it before then, so only the newest can still be open.
abstract contract Models is Rewards, Spending {
    struct Version { bytes32 digest; bytes32 parent; uint32 round; uint32 attestations; bool isFinal; bool pruned; }

    /// @dev `place` is where the model made from this update would stand in its group's line, from 1.
    struct Update { uint32 place; uint64 epsilon; }

    struct Line {
        uint32 length;
        uint32 lastRound;
        mapping(uint256 place => Version) versions;
        mapping(uint256 place => bytes32) contributors;
        mapping(uint256 place => mapping(address site => bool)) attested;
        mapping(uint256 round => uint256) places;
        mapping(uint256 round => mapping(address site => bytes32)) updates;
    }

    /// @notice The parent of every group's first model: the hash of the plan.
    bytes32 public immutable root;

    mapping(uint256 group => Line) private _lines;
    mapping(bytes32 digest => Update) private _updates;

    event UpdatePosted(
        uint16 indexed group, uint32 indexed round, address indexed site, bytes32 digest, bytes32 parent
    );
    event ModelPosted(
        uint16 indexed group, uint32 indexed round, bytes32 digest, bytes32 parent, address[] contributors
    );
    event Attested(uint16 indexed group, uint32 indexed round, address indexed site);
    event ModelFinal(uint16 indexed group, uint32 indexed round);
    event Pruned(uint16 indexed group, uint32 indexed round);

    error NotInGroup();
    error InferenceOnly();
    error EmptyDigest();
    error RoundOver();
    error WrongParent();
    error ParentNotFinal();
    error Replayed();
    error NotContributed();
    error NoSuchModel();
    error WrongDigest();
    error NewestModel();

    constructor(bytes32 root_) {
        root = root_;
    }

    /// @notice Records the sender's update, and attests `parent`, the model that it trained from.
    function postUpdate(bytes32 study_, uint16 group, uint32 round, bytes32 digest, bytes32 parent, uint64 epsilon)
        external recorded(study_)
    {
        if (!_senderOf(group).trains) revert InferenceOnly();
        Line storage line = _lines[group];
        Update storage update = _updates[digest];
        bytes32 earlier = line.updates[round][msg.sender];
        if (earlier != 0) {
            _refuseSecond(earlier == digest && update.epsilon == epsilon && parent == _parentAt(line, update.place));
        }
        uint32 place = _nextPlace(line, round, digest, parent);
        if (update.place != 0) revert Replayed();
        (update.place, update.epsilon) = (place, epsilon);
        line.updates[round][msg.sender] = digest;
        emit UpdatePosted(group, round, msg.sender, digest, parent);
        _spend(epsilon);
        if (place > 1 && !line.attested[place - 1][msg.sender]) _attest(group, place - 1, true);
    }

    /// @notice Records a round's global model.
    /// @param contributors In ascending order, so that none is counted twice.
    function postModel(
        bytes32 study_, uint16 group, uint32 round, bytes32 digest, bytes32 parent, address[] calldata contributors
    ) external recorded(study_) onlyCoordinator {
        Line storage line = _lines[group];
        bytes32 named = keccak256(abi.encodePacked(contributors));
        uint256 taken = line.places[round];
        if (taken != 0) {
            Version storage earlier = line.versions[taken];
            _refuseSecond(earlier.digest == digest && earlier.parent == parent && line.contributors[taken] == named);
        }
        uint32 place = _nextPlace(line, round, digest, parent);
        if (place > 1 && !line.versions[place - 1].isFinal) revert ParentNotFinal();
        _checkContributors(line.updates[round], place, contributors);
        (line.length, line.lastRound) = (place, round);
        line.versions[place] = Version(digest, parent, round, 0, false, false);
        line.contributors[place] = named;
        line.places[round] = place;
        _credit(contributors);
        emit ModelPosted(group, round, digest, parent, contributors);
    }

    /// @notice The sender confirms that the model it was shown is the recorded one.
    function attest(bytes32 study_, uint16 group, uint32 round, bytes32 digest) external recorded(study_) {
        bool counts = _senderOf(group).trains;
        Line storage line = _lines[group];
        uint256 place = line.places[round];
        if (place == 0) revert NoSuchModel();
        if (line.versions[place].digest != digest) revert WrongDigest();
        if (line.attested[place][msg.sender]) revert Repeated();
        _attest(group, place, counts);
    }

    /// @notice Records that the store no longer keeps these rounds' models.
    function prune(bytes32 study_, uint16 group, uint32[] calldata rounds) external recorded(study_) onlyCoordinator {
        Line storage line = _lines[group];
        bool changed = false;
        for (uint256 i = 0; i < rounds.length; ++i) {
            uint256 place = line.places[rounds[i]];
            if (place == 0) revert NoSuchModel();
            if (place == line.length) revert NewestModel();
            if (line.versions[place].pruned) continue;
            (line.versions[place].pruned, changed) = (true, true);
            emit Pruned(group, rounds[i]);
        }
        if (!changed) revert Repeated();
    }

    /// @notice Each site's update in a round, or zero.
    function updates(uint16 group, uint32 round, address[] calldata sites)
        external view returns (bytes32[] memory found)
    {
        mapping(address => bytes32) storage posted = _lines[group].updates[round];
        found = new bytes32[](sites.length);
        for (uint256 i = 0; i < sites.length; ++i) found[i] = posted[sites[i]];
    }

    /// @notice A round's model. Its digest is zero if there is none.
    function model(uint16 group, uint32 round) external view returns (Version memory) {
        return _lines[group].versions[_lines[group].places[round]];
    }

    /// @notice A group's newest model. Its digest is zero if there is none.
    function latest(uint16 group) public view returns (Version memory) {
        return _lines[group].versions[_lines[group].length];
    }

    function _senderOf(uint16 group) internal view returns (Site storage site) {
        site = _sender();
        if (site.group != group) revert NotInGroup();
    }

    function _afterRemoval(address site, uint16 group) internal virtual override {
        Line storage line = _lines[group];
        Version storage newest = line.versions[line.length];
        if (line.length == 0 || newest.isFinal) return;
        if (line.attested[line.length][site]) --newest.attestations;
        _settle(group, newest);
    }

    function _attest(uint16 group, uint256 place, bool counts) private {
        Line storage line = _lines[group];
        Version storage version = line.versions[place];
        line.attested[place][msg.sender] = true;
        emit Attested(group, version.round, msg.sender);
        if (!counts || version.isFinal) return;
        ++version.attestations;
        _settle(group, version);
    }

    function _settle(uint16 group, Version storage version) private {
        if (2 * uint256(version.attestations) <= _groupTrainers[group]) return;
        version.isFinal = true;
        emit ModelFinal(group, version.round);
    }

    function _nextPlace(Line storage line, uint32 round, bytes32 digest, bytes32 parent)
        private view returns (uint32 place)
    {
        place = line.length + 1;
        if (closed) revert StudyClosed();
        if (digest == 0) revert EmptyDigest();
        if (place > 1 && round <= line.lastRound) revert RoundOver();
        if (parent != _parentAt(line, place)) revert WrongParent();
    }

    function _parentAt(Line storage line, uint256 place) private view returns (bytes32) {
        return place > 1 ? line.versions[place - 1].digest : root;
    }

    function _checkContributors(mapping(address => bytes32) storage posted, uint32 place, address[] calldata sites)
        private view
    {
        address previous = address(0);
        for (uint256 i = 0; i < sites.length; ++i) {
            address site = sites[i];
            if (site <= previous || _updates[posted[site]].place != place) revert NotContributed();
            if (_sites[site].standing != Standing.Registered) revert WasRemoved();
            previous = site;
        }
    }
}
