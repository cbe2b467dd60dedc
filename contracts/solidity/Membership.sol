// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {Records} from "./Records.sol";

/// @title Who takes part
/// @notice The plan fixes the founders. After that, only a majority of hospitals or a site itself changes them.
abstract contract Membership is Records {
    enum Standing { Unknown, Invited, Registered, Removed }

    /// @notice A member's place in the plan. `terms` is the hash of its name, public key and declared size.
    struct Seat { address site; bytes32 terms; uint16 hospital; uint16 group; bool trains; }

    struct Site {
        Standing standing;
        bool trains;
        uint16 hospital;
        uint16 group;
        // Its place in the roster.
        uint16 number;
        uint32 size;
        // Final versions contributed to. It shares a slot that is already in use, so one block can credit 1,000 sites.
        uint32 rounds;
        bytes32 terms;
    }

    struct Vote { address by; bytes32 choice; }

    /// @notice The smallest declared size with which a site may train.
    uint256 public immutable minSize;
    /// @notice How many groups train a model: one in a joint study, and more in an ensemble.
    uint256 public immutable groups;
    /// @notice The hash of the founders who are still to be seated. Zero once all are.
    bytes32 public unseated;

    mapping(address site => Site) internal _sites;
    address[] internal _roster;
    /// @dev Training sites that are not removed. Those yet to register count, or the first would be a majority.
    mapping(uint256 group => uint256) private _groupTrainers;
    mapping(uint256 hospital => uint256) internal _hospitalTrainers;
    /// @dev One more than the highest number of a hospital that trains or once did.
    uint256 internal _hospitals;
    uint256 private _trainingHospitals;
    address[] private _removed;
    mapping(bytes32 topic => mapping(uint256 hospital => Vote)) private _votes;

    event Invited(address indexed site, bytes32 terms, uint16 hospital, uint16 group, bool trains);
    event Registered(address indexed site, string name, bytes32 publicKey, uint32 size);
    event Voted(address indexed by, address indexed site, bool add);
    event Removed(address indexed site, bool withdrew);

    error NotInPlan();
    error NotSeated();
    error TooSmall();
    error AddressInUse();
    error NotRegistered();
    error WasRemoved();
    error NoVote();

    constructor(bytes32 founders, uint256 minSize_, uint256 groups_) {
        unseated = founders;
        groups = groups_;
        minSize = minSize_;
    }

    /// @notice Seats the next founders. They come in batches because a thousand do not fit in one block.
    /// @param rest The hash of the batches after this one.
    function seat(bytes32 study_, Seat[] calldata seats, bytes32 rest) external recorded(study_) onlyCoordinator {
        if (keccak256(abi.encode(seats, rest)) != unseated) revert NotInPlan();
        unseated = rest;
        for (uint256 i = 0; i < seats.length; ++i) _invite(seats[i]);
    }

    /// @notice An invited site takes its seat, on the terms in the plan.
    function register(bytes32 study_, string calldata name, bytes32 publicKey, uint32 size)
        external recorded(study_)
    {
        Site storage site = _sites[msg.sender];
        if (unseated != 0) revert NotSeated();
        if (site.standing == Standing.Removed) revert WasRemoved();
        if (site.trains && size < minSize) revert TooSmall();
        if (site.terms != keccak256(abi.encode(name, publicKey, size))) revert NotInPlan();
        if (site.standing == Standing.Registered) revert Repeated();
        site.standing = Standing.Registered;
        site.size = size;
        emit Registered(msg.sender, name, publicKey, size);
    }

    /// @notice Casts the sender's hospital's vote to admit a member.
    function voteAdd(bytes32 study_, Seat calldata newcomer) external recorded(study_) {
        Site storage site = _sites[newcomer.site];
        if (site.standing == Standing.Removed) revert WasRemoved();
        if (site.standing != Standing.Unknown && site.terms == newcomer.terms) revert Repeated();
        if (site.standing != Standing.Unknown || newcomer.site == coordinator) revert AddressInUse();
        bool passed = _vote(keccak256(abi.encode("add", newcomer)), 0);
        emit Voted(msg.sender, newcomer.site, true);
        if (passed) _invite(newcomer);
    }

    /// @notice Casts the sender's hospital's vote to remove a member for good.
    function voteRevoke(bytes32 study_, address site) external recorded(study_) {
        _checkRemovable(site);
        bool passed = _vote(keccak256(abi.encode("revoke", site)), 0);
        emit Voted(msg.sender, site, false);
        if (passed) _remove(site, false);
    }

    /// @notice The sender leaves for good. It keeps what it has earned.
    function withdraw(bytes32 study_) external recorded(study_) {
        _checkRemovable(msg.sender);
        _remove(msg.sender, true);
    }

    /// @notice Where a site stands now.
    function standing(address site) external view returns (Standing) {
        return _sites[site].standing;
    }

    /// @notice Every site that was revoked or withdrew.
    function removed() external view returns (address[] memory) {
        return _removed;
    }

    /// @dev The sender, who must be registered.
    function _sender() internal view returns (Site storage site) {
        site = _sites[msg.sender];
        if (site.standing == Standing.Registered) return site;
        if (site.standing == Standing.Removed) revert WasRemoved();
        revert NotRegistered();
    }

    /// @dev One vote per hospital that still trains. A vote lapses when the site that cast it is removed.
    function _vote(bytes32 topic, bytes32 choice) internal returns (bool passed) {
        uint256 hospital = _sender().hospital;
        if (_hospitalTrainers[hospital] == 0) revert NoVote();
        Vote storage vote = _votes[topic][hospital];
        bool again = _stands(vote);
        if (again && vote.choice != choice) revert Conflict();
        if (!again) _votes[topic][hospital] = Vote(msg.sender, choice);
        passed = _hasMajority(topic, choice);
        // Voting again matters only when departures have turned the same votes into a majority.
        if (again && !passed) revert Repeated();
    }

    function _choiceOf(bytes32 topic, uint256 hospital) internal view returns (bytes32) {
        return _votes[topic][hospital].choice;
    }

    /// @dev Who a site speaks for about its group's model: its hospital in a joint study, itself in an ensemble.
    function _voterOf(Site storage site) internal view returns (uint256) {
        return groups == 1 ? site.hospital : site.number;
    }

    function _votersIn(uint16 group) internal view returns (uint256) {
        return groups == 1 ? _trainingHospitals : _groupTrainers[group];
    }

    function _addressesOf(uint16[] memory numbers) internal view returns (address[] memory sites) {
        sites = new address[](numbers.length);
        for (uint256 i = 0; i < numbers.length; ++i) sites[i] = _roster[numbers[i]];
    }

    /// @dev Lets each open count drop a training site that has just left.
    function _afterRemoval(address leaver, Site storage site) internal virtual;

    function _hasMajority(bytes32 topic, bytes32 choice) private view returns (bool) {
        uint256 hospitals = _hospitals;
        uint256 ayes = 0;
        for (uint256 hospital = 0; hospital < hospitals; ++hospital) {
            if (_hospitalTrainers[hospital] == 0) continue;
            Vote storage vote = _votes[topic][hospital];
            if (_stands(vote) && vote.choice == choice) ++ayes;
        }
        return 2 * ayes > _trainingHospitals;
    }

    function _stands(Vote storage vote) private view returns (bool) {
        return _sites[vote.by].standing == Standing.Registered;
    }

    function _invite(Seat calldata place) private {
        if (_sites[place.site].standing != Standing.Unknown || place.site == coordinator) revert AddressInUse();
        uint256 number = _roster.length;
        if (number > type(uint16).max) revert NotInPlan();
        _sites[place.site] =
            Site(Standing.Invited, place.trains, place.hospital, place.group, uint16(number), 0, 0, place.terms);
        _roster.push(place.site);
        if (place.trains) {
            ++_groupTrainers[place.group];
            if (++_hospitalTrainers[place.hospital] == 1) ++_trainingHospitals;
            if (place.hospital >= _hospitals) _hospitals = uint256(place.hospital) + 1;
        }
        emit Invited(place.site, place.terms, place.hospital, place.group, place.trains);
    }

    function _checkRemovable(address site) private view {
        if (_sites[site].standing == Standing.Unknown) revert NotInPlan();
        if (_sites[site].standing == Standing.Removed) revert Repeated();
    }

    function _remove(address leaver, bool withdrew) private {
        Site storage site = _sites[leaver];
        site.standing = Standing.Removed;
        _removed.push(leaver);
        emit Removed(leaver, withdrew);
        if (site.trains) {
            --_groupTrainers[site.group];
            if (--_hospitalTrainers[site.hospital] == 0) --_trainingHospitals;
            _afterRemoval(leaver, site);
        }
    }
}
