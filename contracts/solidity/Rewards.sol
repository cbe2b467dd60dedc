// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {Membership} from "./Membership.sol";

/// @title The reward pool
/// @notice A site earns its declared size in points for each final version that its update went into.
abstract contract Rewards is Membership {
    /// @notice After this long without a new model, a site may close the study in the coordinator's place.
    uint256 public constant PATIENCE = 30 days;
    /// @notice This long after closing, the coordinator may take back what nobody claimed, as when a key is lost.
    uint256 public constant CLAIM_PERIOD = 365 days;

    /// @notice Wei put up at deployment.
    uint256 public immutable pool;
    /// @notice Whether training is over and the shares are fixed.
    bool public closed;

    /// @dev The time of the latest model, and then of closing.
    uint64 private _since;
    uint128 private _totalPoints;
    uint256 private _unclaimed;
    uint256 private _refund;
    mapping(address party => bool) private _claimed;

    event Closed(address indexed by);
    event Claimed(address indexed party, uint256 amount);

    error StudyClosed();
    error StudyOpen();
    error TooEarly();
    error Expired();
    error PaymentFailed();

    constructor() payable {
        pool = msg.value;
        _unclaimed = msg.value;
        _since = uint64(block.timestamp);
    }

    /// @notice Ends training and fixes the shares. What rounding leaves, or all if nobody earned, is the payer's.
    function close(bytes32 study_) external recorded(study_) {
        if (closed) revert Repeated();
        if (msg.sender != coordinator) {
            if (_sites[msg.sender].standing == Standing.Unknown) revert NotInPlan();
            if (block.timestamp < _since + PATIENCE) revert TooEarly();
        }
        closed = true;
        _since = uint64(block.timestamp);
        uint256 rest = pool;
        uint256 sites = pool > 0 ? _roster.length : 0;
        for (uint256 i = 0; i < sites; ++i) rest -= _earned(_roster[i]);
        _refund = rest;
        emit Closed(msg.sender);
    }

    /// @notice Pays the sender its share, once.
    function claim(bytes32 study_) external recorded(study_) {
        if (!closed) revert StudyOpen();
        if (msg.sender != coordinator && _sites[msg.sender].standing == Standing.Unknown) revert NotInPlan();
        bool sweeping = msg.sender == coordinator && block.timestamp >= _since + CLAIM_PERIOD;
        uint256 amount = sweeping ? _unclaimed : _claimed[msg.sender] ? 0 : reward(msg.sender);
        if (amount < 1) revert Repeated();
        if (amount > _unclaimed) revert Expired();
        // Settled before paying, so a payee that calls back finds nothing left.
        _claimed[msg.sender] = true;
        _unclaimed -= amount;
        emit Claimed(msg.sender, amount);
        (bool paid,) = msg.sender.call{value: amount}("");
        if (!paid) revert PaymentFailed();
    }

    /// @notice A party's share of the pool, claimed or not. It can change until the study closes.
    function reward(address party) public view returns (uint256) {
        return party == coordinator ? _refund : _earned(party);
    }

    /// @dev A new version restarts the wait after which a site may close the study.
    function _noteProgress() internal {
        _since = uint64(block.timestamp);
    }

    /// @dev Gives points to the contributors of a version that has just become final.
    function _credit(uint16[] storage contributors) internal {
        if (pool == 0) return;
        uint16[] memory numbers = contributors;
        uint128 total = _totalPoints;
        for (uint256 i = 0; i < numbers.length; ++i) {
            Site storage site = _sites[_roster[numbers[i]]];
            ++site.rounds;
            total += site.size;
        }
        _totalPoints = total;
    }

    function _earned(address site) private view returns (uint256) {
        return _totalPoints > 0 ? pool * _sites[site].size * _sites[site].rounds / _totalPoints : 0;
    }
}
