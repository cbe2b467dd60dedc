// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {Finality} from "./Finality.sol";
import {Membership} from "./Membership.sol";
import {Models} from "./Models.sol";

/// @title Finished models, tuning counts and ensemble weights (Stephanie et al., Algorithm 6)
abstract contract Ensemble is Models {
    bytes32 private constant WEIGHTS = "weights";
    /// @dev Enough for 301 counts in each of 1,000 classes.
    uint256 private constant MAX_PARTS = 24;

    /// @notice The finished model that most of a group's voters vouch for, or zero.
    mapping(uint16 group => bytes32) public published;
    /// @notice The hash of the final weights, model ids and counted sites, or zero.
    bytes32 public finalWeights;

    mapping(address site => bytes32) private _vouched;
    mapping(uint256 voter => mapping(bytes32 digest => uint256)) private _vouchingSites;
    mapping(uint16 group => mapping(bytes32 digest => uint256)) private _vouchingVoters;
    mapping(address site => bytes32) private _counts;
    mapping(address site => bytes32[]) private _parts;
    mapping(address site => bytes32) private _heard;

    event Vouched(uint16 indexed group, address indexed site, bytes32 digest);
    event Published(uint16 indexed group, bytes32 digest);
    event CountsPartPosted(address indexed site, bytes part);
    event CountsPosted(address indexed site, bytes counts);
    event WeightsAttested(address indexed site, bytes32 hash);
    event WeightsFinal(bytes weights, bytes32[] modelIds, address[] sites);

    error WrongLength();
    error ModelNotFinal();
    error NoCounts();

    /// @notice The sender vouches for its group's finished model, which may have been trained on another chain.
    function publishModel(bytes32 study_, uint16 group, bytes32 digest) external recorded(study_) {
        Site storage site = _senderOf(group);
        if (digest == 0) revert EmptyDigest();
        bool again = _vouched[msg.sender] != 0;
        bool open = published[group] == 0;
        if ((again && _vouched[msg.sender] != digest) || (!open && published[group] != digest)) revert Conflict();
        if (!again) {
            _vouched[msg.sender] = digest;
            if (site.trains && ++_vouchingSites[_voterOf(site)][digest] == 1) ++_vouchingVoters[group][digest];
            emit Vouched(group, msg.sender, digest);
        }
        if (open && 2 * _vouchingVoters[group][digest] > _votersIn(group)) {
            published[group] = digest;
            emit Published(group, digest);
        } else if (again) {
            revert Repeated();
        }
    }

    /// @notice Publishes the next part of counts that are too long for one transaction. `postCounts` adds the last.
    function postCountsPart(bytes32 study_, uint8 number, bytes calldata part) external recorded(study_) {
        _sender();
        bytes32[] storage parts = _parts[msg.sender];
        if (number < parts.length) _refuseSecond(parts[number] == keccak256(part));
        if (number > parts.length || number >= MAX_PARTS || _counts[msg.sender] != 0) revert Conflict();
        parts.push(keccak256(part));
        emit CountsPartPosted(msg.sender, part);
    }

    /// @notice Publishes the sender's tuning counts, once.
    /// @param counts Little-endian int64: the number of columns, then the values row by row.
    function postCounts(bytes32 study_, bytes calldata counts, uint64 epsilon) external recorded(study_) {
        _sender();
        bytes32 hash = keccak256(abi.encode(counts, epsilon));
        if (_counts[msg.sender] != 0) _refuseSecond(_counts[msg.sender] == hash);
        _counts[msg.sender] = hash;
        emit CountsPosted(msg.sender, counts);
        _spend(epsilon);
    }

    /// @notice Casts the sender's hospital's vote for these weights.
    /// @param weights One little-endian float64 per group.
    /// @param sites Whose counts were summed, in ascending order.
    function attestWeights(
        bytes32 study_, bytes calldata weights, bytes32[] calldata modelIds, address[] calldata sites
    ) external recorded(study_) {
        bytes32 hash = keccak256(abi.encode(weights, modelIds, sites));
        uint256 hospital = _sender().hospital;
        bool open = finalWeights == 0;
        bool counts = _hospitalTrainers[hospital] > 0;
        if (!open && hash != finalWeights) revert Conflict();
        if (!open && _choiceOf(WEIGHTS, hospital) == hash) revert Repeated();
        if (!counts && _heard[msg.sender] != 0) _refuseSecond(_heard[msg.sender] == hash);
        if (weights.length != 8 * groups || modelIds.length != groups) revert WrongLength();
        if (open) _checkInputs(modelIds, sites);
        // A hospital that only asks for predictions is heard but not counted.
        if (!counts) _heard[msg.sender] = hash;
        bool passed = counts && _vote(WEIGHTS, hash);
        emit WeightsAttested(msg.sender, hash);
        if (open && passed) {
            finalWeights = hash;
            emit WeightsFinal(weights, modelIds, sites);
        }
    }

    function _afterRemoval(address leaver, Site storage site) internal override(Finality, Membership) {
        Finality._afterRemoval(leaver, site);
        bytes32 digest = _vouched[leaver];
        if (digest != 0 && --_vouchingSites[_voterOf(site)][digest] == 0) --_vouchingVoters[site.group][digest];
    }

    function _checkInputs(bytes32[] calldata modelIds, address[] calldata sites) private view {
        for (uint16 group = 0; group < modelIds.length; ++group) {
            bytes32 finished = published[group];
            Version storage newest = _lines[group].versions[_lines[group].newest];
            if (finished == 0 && newest.status == Status.Final) finished = newest.digest;
            if (finished == 0 || modelIds[group] != finished) revert ModelNotFinal();
        }
        for (uint256 i = 0; i < sites.length; ++i) {
            if (_counts[sites[i]] == 0 || (i > 0 && sites[i] <= sites[i - 1])) revert NoCounts();
        }
    }
}
