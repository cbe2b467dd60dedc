// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {Membership} from "./Membership.sol";

/// @title What each site says the study has cost its patients
abstract contract Spending is Membership {
    /// @dev Cumulative, in millionths. The largest uint64 stands for no bound: privacy is off.
    mapping(address site => uint64) private _epsilon;

    event Spent(address indexed site, uint64 epsilon);

    error EpsilonFell();

    /// @notice Records the sender's cumulative epsilon after a release that has no record of its own.
    function postEpsilon(bytes32 study_, uint64 epsilon) external recorded(study_) {
        _sender();
        if (epsilon == _epsilon[msg.sender]) revert Repeated();
        _spend(epsilon);
    }

    function _spend(uint64 epsilon) internal {
        if (epsilon < _epsilon[msg.sender]) revert EpsilonFell();
        _epsilon[msg.sender] = epsilon;
        emit Spent(msg.sender, epsilon);
    }
}
