// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {Finality} from "./Finality.sol";
import {Spending} from "./Spending.sol";

/// @title Sites' updates, and the versions of a model made from them (Stephanie et al., Algorithm 4)
abstract contract Models is Finality, Spending {
    /// @dev `parent` is the id of the version that the update was trained from.
    struct Update { bool posted; uint64 parent; uint64 epsilon; }

    /// @notice A version as readers get it. Its digest is zero if there is none.
    struct Model {
        bytes32 digest;
        bytes32 parent;
        uint32 round;
        bool isFinal;
        bool refused;
        bool pruned;
        address[] contributors;
    }

    /// @notice The parent of every group's first model: the hash of the plan.
    bytes32 public immutable root;
    /// @notice The fewest sites whose updates may make up a version.
    uint256 public immutable minSites;
    /// @notice The fewest hospitals whose updates may make up a version.
    uint256 public immutable minHospitals;

    mapping(uint256 group => mapping(uint256 round => mapping(address site => bytes32))) private _digests;
    mapping(bytes32 digest => Update) private _updates;

    event UpdatePosted(
        uint16 indexed group, uint32 indexed round, address indexed site, bytes32 digest, bytes32 parent
    );
    event ModelPosted(
        uint16 indexed group, uint32 indexed round, bytes32 digest, bytes32 parent, address[] contributors
    );
    event Pruned(uint16 indexed group, uint32 indexed round);

    error EmptyDigest();
    error RoundOver();
    error WrongParent();
    error ParentNotFinal();
    error Replayed();
    error NotContributed();
    error TooFewContributors();
    error NewestModel();

    constructor(bytes32 root_, uint256 minSites_, uint256 minHospitals_) {
        root = root_;
        minSites = minSites_;
        minHospitals = minHospitals_;
    }

    /// @notice Records the sender's update, and attests `parent`, the model that it trained from.
    function postUpdate(bytes32 study_, uint16 group, uint32 round, bytes32 digest, bytes32 parent, uint64 epsilon)
        external recorded(study_)
    {
        Site storage site = _senderOf(group);
        if (!site.trains) revert InferenceOnly();
        Line storage line = _lines[group];
        Update storage update = _updates[digest];
        mapping(address => bytes32) storage digests = _digests[group][round];
        bytes32 earlier = digests[msg.sender];
        if (earlier != 0) {
            _refuseSecond(earlier == digest && update.epsilon == epsilon && parent == _digestOf(line, update.parent));
        }
        uint64 parentId = _checkFollows(line, round, digest, parent);
        if (update.posted) revert Replayed();
        _updates[digest] = Update(true, parentId, epsilon);
        digests[msg.sender] = digest;
        emit UpdatePosted(group, round, msg.sender, digest, parent);
        _spend(epsilon);
        if (parentId == 0) return;
        Version storage version = line.versions[parentId];
        Verdict verdict = version.verdicts[msg.sender];
        if (verdict == Verdict.None) _judge(site, version, Verdict.Attests);
        // A site that was outvoted may train on from the final version. Its refusal stays on record.
        else if (verdict == Verdict.Refuses && version.status != Status.Final) revert OtherVerdict();
    }

    /// @notice Records a round's version of the group's model.
    /// @param contributors In ascending order, so that none is counted twice.
    function postModel(
        bytes32 study_, uint16 group, uint32 round, bytes32 digest, bytes32 parent, address[] calldata contributors
    ) external recorded(study_) onlyCoordinator {
        Line storage line = _lines[group];
        uint64 id = uint64(round) + 1;
        Version storage version = line.versions[id];
        if (version.status != Status.Missing) {
            Model memory earlier = _read(line, id);
            bool sameSites = keccak256(abi.encode(earlier.contributors)) == keccak256(abi.encode(contributors));
            _refuseSecond(earlier.digest == digest && earlier.parent == parent && sameSites);
        }
        uint64 parentId = _checkFollows(line, round, digest, parent);
        if (parentId != 0 && line.versions[parentId].status != Status.Final) revert ParentNotFinal();
        version.contributors = _checkContributors(_digests[group][round], parentId, contributors);
        version.digest = digest;
        version.parent = parentId;
        version.round = round;
        version.status = Status.Open;
        line.last = id;
        line.newest = id;
        _noteProgress();
        emit ModelPosted(group, round, digest, parent, contributors);
    }

    /// @notice Records that the store no longer keeps these rounds' models.
    function prune(bytes32 study_, uint16 group, uint32[] calldata rounds) external recorded(study_) onlyCoordinator {
        Line storage line = _lines[group];
        Version storage newest = line.versions[line.newest];
        // If the newest is refused, the study goes on from its parent.
        uint256 lastFinal = newest.status == Status.Open ? newest.parent : line.newest;
        bool changed = false;
        for (uint256 i = 0; i < rounds.length; ++i) {
            uint256 id = uint256(rounds[i]) + 1;
            Version storage version = line.versions[id];
            if (version.status == Status.Missing) revert NoSuchModel();
            if (id == line.newest || id == lastFinal) revert NewestModel();
            if (version.pruned) continue;
            version.pruned = true;
            changed = true;
            emit Pruned(group, rounds[i]);
        }
        if (!changed) revert Repeated();
    }

    /// @notice Each site's update in a round, or zero.
    function updates(uint16 group, uint32 round, address[] calldata sites)
        external view returns (bytes32[] memory found)
    {
        mapping(address => bytes32) storage digests = _digests[group][round];
        found = new bytes32[](sites.length);
        for (uint256 i = 0; i < sites.length; ++i) found[i] = digests[sites[i]];
    }

    /// @notice A round's version, even if it was refused.
    function modelOf(uint16 group, uint32 round) external view returns (Model memory) {
        return _read(_lines[group], uint256(round) + 1);
    }

    /// @notice A group's newest version that was not refused.
    function newestModel(uint16 group) external view returns (Model memory) {
        return _read(_lines[group], _lines[group].newest);
    }

    function _read(Line storage line, uint256 id) private view returns (Model memory) {
        Version storage version = line.versions[id];
        Status status = version.status;
        return Model(
            version.digest,
            _digestOf(line, version.parent),
            version.round,
            status == Status.Final,
            status == Status.Refused,
            version.pruned,
            _addressesOf(version.contributors)
        );
    }

    /// @dev Checks that a record for `round` may build on `parent`, and gives the parent's id.
    function _checkFollows(Line storage line, uint32 round, bytes32 digest, bytes32 parent)
        private view returns (uint64 parentId)
    {
        parentId = line.newest;
        if (closed) revert StudyClosed();
        if (digest == 0) revert EmptyDigest();
        if (round < line.last) revert RoundOver();
        if (parent == _digestOf(line, parentId)) return parentId;
        if (parent == _digestOf(line, line.last)) revert WasRefused();
        revert WrongParent();
    }

    function _digestOf(Line storage line, uint256 id) private view returns (bytes32) {
        return id == 0 ? root : line.versions[id].digest;
    }

    /// @dev Gives the contributors' seat numbers, which take a tenth of the storage of their addresses.
    function _checkContributors(mapping(address => bytes32) storage digests, uint64 parentId, address[] calldata sites)
        private view returns (uint16[] memory numbers)
    {
        numbers = new uint16[](sites.length);
        bool[] memory seen = new bool[](_hospitals);
        uint256 hospitals = 0;
        address previous = address(0);
        for (uint256 i = 0; i < sites.length; ++i) {
            address contributor = sites[i];
            Update storage update = _updates[digests[contributor]];
            if (contributor <= previous || !update.posted || update.parent != parentId) revert NotContributed();
            Site storage site = _sites[contributor];
            if (site.standing != Standing.Registered) revert WasRemoved();
            if (!seen[site.hospital]) ++hospitals;
            seen[site.hospital] = true;
            numbers[i] = site.number;
            previous = contributor;
        }
        if (sites.length < minSites || hospitals < minHospitals) revert TooFewContributors();
    }
}
